//! Escapes and character classes.

use regex_syntax::hir::ClassUnicode;

use super::{Anchor, Node, Parsed, Parser, class};

enum Member {
    /// A code point, which may be a surrogate.
    One(u32),
    Many(ClassUnicode),
}

impl Parser {
    pub(super) fn literal(&self, low: u32, high: u32) -> ClassUnicode {
        class::fold(class::range(low, high), self.flags.case())
    }

    /// Parses what follows a `\` outside a class.
    pub(super) fn escape(&mut self) -> Parsed<Node> {
        Ok(match self.escaped()? {
            'A' => Node::Anchor(Anchor::Start),
            'G' => Node::Anchor(Anchor::PreviousEnd),
            'Z' => Node::Anchor(Anchor::LastLineEnd { unix: self.flags.unix_lines }),
            'z' => Node::Anchor(Anchor::End),
            'b' if (self.raw(0), self.raw(1)) == (Some('{'), Some('g')) => {
                return Err(self.error(r"`\b{g}` is not supported"));
            }
            c @ ('b' | 'B') => Node::Anchor(Anchor::Boundary {
                negated: c == 'B',
                unicode: self.flags.unicode_classes,
            }),
            'R' => {
                let crlf = Node::Sequence([r"\r", r"\n"].map(|c| Node::Set(class::of(c))).into());
                let any = Node::Alternation(vec![crlf, Node::Set(self.escaped_set('v')?)]);
                // Under a quantifier Java never splits a CRLF.
                let repeated = matches!(self.peek(), Some('?' | '*' | '+' | '{'));
                if repeated { Node::Atomic(any.into()) } else { any }
            }
            'k' if self.eat('<') => {
                let name = self.name()?;
                let index = (self.names.iter().position(|known| known.as_ref() == Some(&name)))
                    .ok_or_else(|| self.error(format!("no earlier group is named `{name}`")))?;
                Node::Backreference(index + 1, self.flags.case())
            }
            c @ '1'..='9' => {
                let group = self.digits(c as u32 - '0' as u32, 10, 9, self.names.len() as u32).0;
                Node::Backreference(group as usize, self.flags.case())
            }
            c => Node::Set(self.escaped_set(c)?),
        })
    }

    fn escaped(&mut self) -> Parsed<char> {
        let c = self.raw(0).ok_or_else(|| self.error("the pattern ends inside an escape"))?;
        self.at += 1;
        Ok(c)
    }

    fn escaped_set(&mut self, c: char) -> Parsed<ClassUnicode> {
        Ok(match self.escaped_member(c)? {
            Member::One(c) => self.literal(c, c),
            Member::Many(set) => set,
        })
    }

    /// The escapes that mean the same inside a class and outside.
    fn escaped_member(&mut self, c: char) -> Parsed<Member> {
        if let Some(set) = class::shorthand(c, self.flags.unicode_classes) {
            return Ok(Member::Many(set));
        }
        let code = match c {
            'p' | 'P' => return Ok(Member::Many(class::negated_if(c == 'P', self.property()?))),
            'a' => Some(0x07),
            't' => Some(0x09),
            'n' => Some(0x0A),
            'f' => Some(0x0C),
            'r' => Some(0x0D),
            'e' => Some(0x1B),
            'c' => self.next().map(|c| u32::from(c) ^ 0x40),
            '0' => Some(self.digits(0, 8, 3, 0xFF)).filter(|read| read.1 > 0).map(|read| read.0),
            'x' if self.eat('{') => {
                let (code, count) = self.digits(0, 16, usize::MAX, char::MAX.into());
                (count > 0 && self.eat('}')).then_some(code)
            }
            'x' => self.hex(2),
            'u' => self.utf16(),
            'N' | 'X' => return Err(self.error(format!(r"`\{c}` is not supported"))),
            c if c.is_ascii_alphanumeric() => None,
            c => Some(c.into()),
        };
        code.map(Member::One).ok_or_else(|| self.error(format!(r"not a valid `\{c}` escape here")))
    }

    /// Appends up to `most` digits to `value` while it stays within `limit`, and counts them.
    fn digits(&mut self, mut value: u32, radix: u32, most: usize, limit: u32) -> (u32, usize) {
        let mut count = 0;
        while count < most
            && let Some(digit) = self.peek().and_then(|c| c.to_digit(radix))
            && value * radix + digit <= limit
        {
            value = value * radix + digit;
            self.at += 1;
            count += 1;
        }
        (value, count)
    }

    fn hex(&mut self, length: usize) -> Option<u32> {
        let (code, count) = self.digits(0, 16, length, u32::MAX);
        (count == length).then_some(code)
    }

    /// `\uXXXX`, or two of them that form a surrogate pair.
    fn utf16(&mut self) -> Option<u32> {
        let first = self.hex(4)?;
        let after_first = self.at;
        if (0xD800..0xDC00).contains(&first)
            && self.eat('\\')
            && self.eat('u')
            && let Some(second @ 0xDC00..0xE000) = self.hex(4)
        {
            return Some(0x10000 + ((first - 0xD800) << 10) + (second - 0xDC00));
        }
        self.at = after_first;
        Some(first)
    }

    fn property(&mut self) -> Parsed<ClassUnicode> {
        let braced = self.eat('{');
        let name = if braced { self.take_while(|&c| c != '}') } else { self.escaped()?.into() };
        if braced && !self.eat('}') {
            return Err(self.error(r"`\p{` is never closed"));
        }
        class::property(&name, self.flags.unicode_classes, self.flags.any_case)
            .ok_or_else(|| self.error(format!("no character property is named `{name}`")))
    }

    /// Parses a class, after its `[`.
    pub(super) fn class(&mut self) -> Parsed<ClassUnicode> {
        let unclosed = self.error("this `[` is never closed");
        let negated = self.raw(0) == Some('^') && self.eat('^');
        // The class is the intersection of the unions between its `&&`s.
        let mut unions: Vec<Option<ClassUnicode>> = vec![None];
        loop {
            let mut set = match self.next() {
                None => return Err(unclosed),
                Some(']') if unions.iter().any(Option::is_some) => break,
                Some('[') => self.nested(Self::class)?,
                Some('&') if self.eat('&') => {
                    unions.push(None);
                    continue;
                }
                Some(c) => self.range(c)?,
            };
            if let Some(earlier) = unions.pop().flatten() {
                set.union(&earlier);
            }
            unions.push(Some(set));
        }
        let mut set = class::everything();
        for union in unions.iter().flatten() {
            set.intersect(union);
        }
        Ok(class::negated_if(negated, set))
    }

    fn range(&mut self, first: char) -> Parsed<ClassUnicode> {
        let low = match self.member(first)? {
            Member::One(low) => low,
            Member::Many(set) => return Ok(set),
        };
        if self.peek() != Some('-') || matches!(self.raw(1), Some('[' | ']')) {
            return Ok(self.literal(low, low));
        }
        self.at += 1;
        match self.next().map(|c| self.member(c)).transpose()? {
            Some(Member::One(high)) if low <= high => Ok(self.literal(low, high)),
            _ => Err(self.error(r"a range must go up to a character; write `\-` for a hyphen")),
        }
    }

    fn member(&mut self, c: char) -> Parsed<Member> {
        if c != '\\' {
            return Ok(Member::One(c.into()));
        }
        let c = self.escaped()?;
        self.escaped_member(c)
    }
}
