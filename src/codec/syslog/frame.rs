//! Finds the messages in a TCP stream, as RFC 6587 describes.
//!
//! Each message either follows its length (octet counting) or ends with a *trailer*: an LF, or a NUL
//! as Python's `SysLogHandler` sends. Leading digits count as a length only if a priority follows
//! them, so a line that begins with a date is read as a line.
//!
//! A sender has shown which trailer it uses once a priority has followed one. From then on the other
//! byte is text, unless a priority follows it too. So a stack trace that ends with a NUL stays whole.

use super::BOM;

/// A message, or one piece of a message that is over the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame<'a> {
    pub(crate) text: &'a [u8],
    /// Whether this is the start of its message.
    pub(crate) begins: bool,
    /// Whether this is the end of its message.
    pub(crate) ends: bool,
}

impl<'a> Frame<'a> {
    pub(crate) fn whole(text: &'a [u8]) -> Self {
        let mut text = text.strip_prefix(BOM).unwrap_or(text);
        while let Some(rest) = text.strip_prefix(b"\n").or(text.strip_prefix(b"\r\n")) {
            text = rest;
        }
        while matches!(text.last(), Some(b'\n' | 0)) {
            text = without_trailer(text);
        }
        Self { text, begins: true, ends: true }
    }
}

#[derive(Clone, Copy, Debug)]
enum State {
    Between,
    /// In a message that ends with a trailer. This many bytes have been searched for it.
    Line(usize),
    /// In an octet-counted message, of which this many bytes are left.
    Counted(usize),
}

#[derive(Debug)]
pub(crate) struct Framer {
    limit: usize,
    state: State,
    begins: bool,
    /// The trailer of the previous message, and the one that the sender has shown that it uses.
    last_trailer: Option<u8>,
    usual_trailer: Option<u8>,
}

impl Framer {
    pub(crate) fn new(limit: usize) -> Self {
        let limit = limit.max(1);
        Self { limit, state: State::Between, begins: true, last_trailer: None, usual_trailer: None }
    }

    /// Takes the next frame off the front of `input`. Once the stream has `ended`, that is
    /// whatever is left.
    #[inline]
    pub(crate) fn next<'a>(&mut self, input: &mut &'a [u8], ended: bool) -> Option<Frame<'a>> {
        if input.is_empty() {
            return None;
        }
        let (length, ends) = match self.state {
            State::Between => {
                self.state = self.begin(input, ended)?;
                return self.next(input, ended);
            }
            State::Line(searched) => self.find_trailer(input, searched, ended)?,
            State::Counted(left) if input.len() < left.min(self.limit) && !ended => return None,
            State::Counted(left) => {
                let length = left.min(self.limit).min(input.len());
                self.state = State::Counted(left - length);
                (length, length == left)
            }
        };
        let text = input.split_off(..length)?;
        if ends {
            self.state = State::Between;
        }
        let text = if ends { without_trailer(text) } else { text };
        Some(Frame { text, begins: std::mem::replace(&mut self.begins, ends), ends })
    }

    /// Takes what comes before a message's text. Gives `None` if more bytes are needed to tell.
    #[inline]
    fn begin(&mut self, input: &mut &[u8], ended: bool) -> Option<State> {
        if input[0] == BOM[0] {
            if let Some(rest) = input.strip_prefix(BOM) {
                *input = rest;
                return Some(State::Between);
            }
            return (ended || !BOM.starts_with(input)).then_some(State::Line(0));
        }
        if self.usual_trailer.is_none() && begins_with_priority(input, ended)? {
            self.usual_trailer = self.last_trailer;
        }
        // A length has up to seven digits, since eight are more likely a date.
        let (digits, rest) = input.split_at(count_digits(input, 7));
        match (digits, rest) {
            ([b'1'..=b'9', ..], []) if !ended => None,
            ([b'1'..=b'9', ..], [b' ', text @ ..]) if begins_with_priority(text, ended)? => {
                *input = text;
                self.last_trailer = None;
                Some(State::Counted(super::number(digits)? as usize))
            }
            _ => Some(State::Line(0)),
        }
    }

    /// The length of the next frame with its trailer, and whether it ends its message.
    #[inline]
    fn find_trailer(
        &mut self,
        input: &[u8],
        mut searched: usize,
        ended: bool,
    ) -> Option<(usize, bool)> {
        let window = &input[..input.len().min(self.limit.saturating_add(1))];
        while let Some(at) = memchr::memchr2(b'\n', 0, &window[searched..]) {
            let at = searched + at;
            self.state = State::Line(at);
            searched = at + 1;
            if self.usual_trailer.is_none_or(|usual| usual == input[at])
                || begins_with_priority(&input[searched..], ended)?
            {
                self.last_trailer = Some(input[at]);
                return Some((searched, true));
            }
        }
        if window.len() > self.limit {
            self.state = State::Line(0);
            return Some((self.limit, false));
        }
        self.state = State::Line(window.len());
        ended.then_some((input.len(), true))
    }
}

#[inline]
fn without_trailer(text: &[u8]) -> &[u8] {
    let text = text.strip_suffix(b"\0").unwrap_or(text);
    text.strip_suffix(b"\n").map_or(text, |line| line.strip_suffix(b"\r").unwrap_or(line))
}

#[inline]
fn count_digits(text: &[u8], most: usize) -> usize {
    text.iter().take(most).take_while(|c| c.is_ascii_digit()).count()
}

/// Whether `text` begins like `<34>`. Gives `None` if more bytes are needed to tell.
#[inline]
fn begins_with_priority(text: &[u8], ended: bool) -> Option<bool> {
    let [b'<', rest @ ..] = text else { return (ended || !text.is_empty()).then_some(false) };
    match rest.split_at(count_digits(rest, 3)) {
        (_, []) => ended.then_some(false),
        (digits, [next, ..]) => Some(!digits.is_empty() && *next == b'>'),
    }
}
