//! The lenient JSON that Flume takes through Gson: comments, single quotes or none, line breaks
//! within strings, `=` or `=>` for a colon, and `;` for a comma.
//!
//! No crate reads this: JSON5 and `serde_json_lenient` have no values without quotes, and in Hjson
//! such a value runs to the end of its line. So it is rewritten for `serde_json`.

/// What ends a word that has no quotes.
const DELIMITERS: &[u8] = b"{}[]:,;=#/\\ \t\r\n\x0c";

/// Rewrites each token as strict JSON. Whether their order is valid is left to the JSON parser.
pub(super) fn to_strict(mut text: &[u8]) -> Option<Vec<u8>> {
    // A bound on the output, which only input made mostly of control characters can reach.
    let max_length = 3 * text.len();
    let mut json = Vec::with_capacity(text.len());
    loop {
        text = match text.trim_ascii_start() {
            _ if json.len() > max_length => return None,
            [] => return Some(json),
            [b'/', b'*', rest @ ..] => &rest[memchr::memmem::find(rest, b"*/")? + 2..],
            [b'/', b'/', rest @ ..] | [b'#', rest @ ..] => {
                &rest[memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())..]
            }
            [b'=', b'>', rest @ ..] | [b'=' | b':', rest @ ..] => punctuate(b':', rest, &mut json),
            [b';' | b',', rest @ ..] => punctuate(b',', rest, &mut json),
            [bracket @ (b'{' | b'}' | b'[' | b']'), rest @ ..] => {
                punctuate(*bracket, rest, &mut json)
            }
            [quote @ (b'"' | b'\''), rest @ ..] => {
                let mut is_escaped = false;
                let length = rest.iter().position(|byte| {
                    let ends = byte == quote && !is_escaped;
                    is_escaped = *byte == b'\\' && !is_escaped;
                    ends
                })?;
                write_string(&rest[..length], max_length, &mut json)?;
                &rest[length + 1..]
            }
            [b'/' | b'\\', ..] => return None,
            rest => {
                let length = rest.iter().take_while(|byte| !DELIMITERS.contains(byte)).count();
                let (word, rest) = rest.split_at(length);
                let mut keywords = [&b"null"[..], b"true", b"false"].into_iter();
                match keywords.find(|keyword| keyword.eq_ignore_ascii_case(word)) {
                    Some(keyword) if json.ends_with(b":") => json.extend_from_slice(keyword),
                    _ => write_string(word, max_length, &mut json)?,
                }
                rest
            }
        };
    }
}

fn punctuate<'a>(punctuation: u8, rest: &'a [u8], json: &mut Vec<u8>) -> &'a [u8] {
    json.push(punctuation);
    rest
}

/// Writes a quoted string. Gives `None` once `json` is over `max_length` bytes.
fn write_string(content: &[u8], max_length: usize, json: &mut Vec<u8>) -> Option<()> {
    json.push(b'"');
    let mut bytes = content.iter();
    while let Some(byte) = bytes.next() {
        match *byte {
            _ if json.len() > max_length => return None,
            b'\\' => match *bytes.next()? {
                b'\'' => json.push(b'\''),
                b'\n' => json.extend_from_slice(br"\n"),
                escaped => json.extend_from_slice(&[b'\\', escaped]),
            },
            b'"' => json.extend_from_slice(br#"\""#),
            b'\n' => json.extend_from_slice(br"\n"),
            b'\t' => json.extend_from_slice(br"\t"),
            control @ ..b' ' => json.extend_from_slice(format!(r"\u{control:04x}").as_bytes()),
            plain => json.push(plain),
        }
    }
    json.push(b'"');
    Some(())
}
