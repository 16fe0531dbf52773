//! Finds the messages in a TCP stream, as RFC 6587 describes.
//!
//! Each message either follows its length (octet counting) or ends with an LF. Leading digits count
//! as a length only if a priority follows them, so a line that begins with a date is read as a
//! line.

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
        let blank_lines = text.iter().take_while(|byte| **byte == b'\n').count();
        let mut text = &text[blank_lines..];
        while text.ends_with(b"\n") {
            text = without_line_end(text);
        }
        Self { text, begins: true, ends: true }
    }
}

#[derive(Clone, Copy, Debug)]
enum State {
    Between,
    /// In a message that ends with an LF. This many bytes have been searched for it.
    Line(usize),
    /// In an octet-counted message, of which this many bytes are left.
    Counted(usize),
}

#[derive(Debug)]
pub(crate) struct Framer {
    limit: usize,
    state: State,
    begins: bool,
}

impl Framer {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit: limit.max(1), state: State::Between, begins: true }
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
                self.state = match count(input) {
                    OctetCount::Undecided if !ended => return None,
                    OctetCount::Undecided | OctetCount::Absent => State::Line(0),
                    OctetCount::Given { length, prefix } => {
                        *input = &input[prefix..];
                        State::Counted(length)
                    }
                };
                return self.next(input, ended);
            }
            State::Line(searched) => {
                let window = &input[..input.len().min(self.limit.saturating_add(1))];
                match memchr::memchr(b'\n', &window[searched..]) {
                    Some(at) => (searched + at + 1, true),
                    None if window.len() > self.limit => {
                        self.state = State::Line(0);
                        (self.limit, false)
                    }
                    None if ended => (input.len(), true),
                    None => {
                        self.state = State::Line(window.len());
                        return None;
                    }
                }
            }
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
        let text = if ends { without_line_end(text) } else { text };
        Some(Frame { text, begins: std::mem::replace(&mut self.begins, ends), ends })
    }
}

fn without_line_end(text: &[u8]) -> &[u8] {
    text.strip_suffix(b"\n").map_or(text, |line| line.strip_suffix(b"\r").unwrap_or(line))
}

enum OctetCount {
    Given { length: usize, prefix: usize },
    Absent,
    Undecided,
}

/// Looks for an octet count: up to seven digits, a blank and a priority. Eight digits are more
/// likely a date.
#[inline]
fn count(input: &[u8]) -> OctetCount {
    let digits =
        |text: &[u8], most| text.iter().take(most).take_while(|c| c.is_ascii_digit()).count();
    if !matches!(input[0], b'1'..=b'9') {
        return OctetCount::Absent;
    }
    let (number, rest) = input.split_at(digits(input, 7));
    match rest {
        [] | [b' '] => OctetCount::Undecided,
        [b' ', b'<', priority @ ..] => match priority.split_at(digits(priority, 3)) {
            (_, []) => OctetCount::Undecided,
            ([_, ..], [b'>', ..]) => {
                let length = super::number(number).unwrap_or_default() as usize;
                OctetCount::Given { length, prefix: number.len() + 1 }
            }
            _ => OctetCount::Absent,
        },
        _ => OctetCount::Absent,
    }
}
