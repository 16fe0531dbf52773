//! Parses Java 17's regular expressions. This file reads their structure, and `atom` their escapes
//! and classes.

mod atom;

use super::anchor::Anchor;
use super::syntax::{Case, Node, UNBOUNDED};
use super::{PatternError, class};

/// Everything that walks the tree recurses, so its depth is bounded.
const MAX_DEPTH: usize = 50;

type Parsed<T> = Result<T, PatternError>;

/// Gives the tree, and the name of each group from group 1 on.
pub(super) fn parse(text: &str) -> Parsed<(Node, Vec<Option<String>>)> {
    let mut parser = Parser {
        chars: unquote(text),
        at: 0,
        depth: 0,
        flags: Flags::default(),
        names: Vec::new(),
    };
    let node = parser.alternatives()?;
    if parser.eat(')') {
        return Err(parser.error(r"`)` closes no group; write `\)` for the character"));
    }
    Ok((node, parser.names))
}

/// Rewrites `\Q…\E` as escapes. Each character keeps its column in the original.
fn unquote(text: &str) -> Vec<(char, usize)> {
    let mut out = Vec::new();
    let mut chars = text.chars().zip(1..).peekable();
    let mut quoting = false;
    while let Some((c, column)) = chars.next() {
        let toggle = if quoting { 'E' } else { 'Q' };
        if c == '\\' && chars.next_if(|next| next.0 == toggle).is_some() {
            quoting = !quoting;
        } else if quoting {
            out.extend(format!(r"\x{{{:x}}}", u32::from(c)).chars().map(|c| (c, column)));
        } else {
            out.push((c, column));
            out.extend(chars.next_if(|_| c == '\\'));
        }
    }
    out
}

#[derive(Clone, Copy, Default)]
struct Flags {
    any_case: bool,
    comments: bool,
    dot_all: bool,
    multiline: bool,
    unicode_case: bool,
    unicode_classes: bool,
    unix_lines: bool,
}

impl Flags {
    fn case(self) -> Case {
        match (self.any_case, self.unicode_case) {
            (false, _) => Case::Exact,
            (true, false) => Case::Ascii,
            (true, true) => Case::Unicode,
        }
    }
}

struct Parser {
    chars: Vec<(char, usize)>,
    at: usize,
    depth: usize,
    flags: Flags,
    names: Vec<Option<String>>,
}

impl Parser {
    /// An error at the character last read.
    fn error(&self, problem: impl Into<String>) -> PatternError {
        PatternError::new(problem, self.chars[..self.at].last().map_or(1, |last| last.1))
    }

    fn raw(&self, ahead: usize) -> Option<char> {
        self.chars.get(self.at + ahead).map(|next| next.0)
    }

    /// The next character, after the blanks and comments that `(?x)` allows.
    fn peek(&mut self) -> Option<char> {
        let mut in_comment = false;
        while let Some(c) = self.raw(0).filter(|_| self.flags.comments) {
            in_comment = c == '#' || in_comment && !matches!(c, '\n' | '\r');
            if !in_comment && !matches!(c, ' ' | '\t'..='\r') {
                break;
            }
            self.at += 1;
        }
        self.raw(0)
    }

    fn next_if(&mut self, test: impl FnOnce(&char) -> bool) -> Option<char> {
        self.peek().filter(test).inspect(|_| self.at += 1)
    }

    fn next(&mut self) -> Option<char> {
        self.next_if(|_| true)
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.next_if(|&c| c == wanted).is_some()
    }

    fn take_while(&mut self, test: impl Fn(&char) -> bool) -> String {
        std::iter::from_fn(|| self.next_if(&test)).collect()
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_DEPTH {
            return Err(self.error(format!("nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        read(self).inspect(|_| self.depth -= 1)
    }

    fn alternatives(&mut self) -> Parsed<Node> {
        let mut choices = vec![self.sequence()?];
        while self.eat('|') {
            choices.push(self.sequence()?);
        }
        Ok(if choices.len() == 1 { choices.remove(0) } else { Node::Alternation(choices) })
    }

    fn sequence(&mut self) -> Parsed<Node> {
        let mut nodes = Vec::new();
        while let Some(c) = self.next_if(|c| !matches!(c, '|' | ')')) {
            let Flags { multiline, dot_all, unix_lines: unix, .. } = self.flags;
            let node = match c {
                '(' => match self.nested(Self::group)? {
                    Some(group) => group,
                    None => continue,
                },
                '[' => Node::Set(self.nested(Self::class)?),
                '\\' => self.escape()?,
                '^' if multiline => Node::Anchor(Anchor::LineStart { unix }),
                '^' => Node::Anchor(Anchor::Start),
                '$' if multiline => Node::Anchor(Anchor::LineEnd { unix }),
                '$' => Node::Anchor(Anchor::LastLineEnd { unix }),
                '.' if dot_all => Node::Set(class::everything()),
                '.' if unix => Node::Set(class::of(r"^\n")),
                '.' => Node::Set(class::of(r"^\n\r\x{85}\x{2028}\x{2029}")),
                '*' | '+' | '?' => {
                    return Err(self.error(format!(
                        r"`{c}` has nothing to repeat; write `\{c}` for the character"
                    )));
                }
                // Java lets a count repeat nothing.
                '{' => {
                    self.at -= 1;
                    Node::Sequence(Vec::new())
                }
                c => Node::Set(self.literal(c.into(), c.into())),
            };
            nodes.push(self.repeat(node)?);
        }
        Ok(if nodes.len() == 1 { nodes.remove(0) } else { Node::Sequence(nodes) })
    }

    fn repeat(&mut self, node: Node) -> Parsed<Node> {
        let (min, max) = match self.next_if(|c| matches!(c, '?' | '*' | '+' | '{')) {
            None => return Ok(node),
            Some('?') => (0, 1),
            Some('*') => (0, UNBOUNDED),
            Some('+') => (1, UNBOUNDED),
            Some(_) => self.counts().ok_or_else(|| {
                self.error(r"`{` must begin a count such as `{2,5}`; write `\{` for the character")
            })?,
        };
        let greedy = !self.eat('?');
        let repeat = |body: Node| Node::Repeat { body: body.into(), min, max, greedy };
        if !(greedy && self.eat('+')) {
            return Ok(repeat(node));
        }
        // In a possessive loop, Java does not backtrack into an earlier iteration, even to reach
        // the minimum.
        let round = if min > 1 { Node::Atomic(node.into()) } else { node };
        Ok(Node::Atomic(repeat(round).into()))
    }

    fn counts(&mut self) -> Option<(usize, usize)> {
        let min = self.count()?;
        let max = match self.eat(',') {
            false => min,
            true if self.peek() == Some('}') => UNBOUNDED,
            true => self.count()?,
        };
        (self.eat('}') && min <= max).then_some((min, max))
    }

    fn count(&mut self) -> Option<usize> {
        self.take_while(char::is_ascii_digit).parse::<i32>().ok()?.try_into().ok()
    }

    /// Parses a group, after its `(`. Bare flags such as `(?i)` give no node, and last until the
    /// enclosing group ends.
    fn group(&mut self) -> Parsed<Option<Node>> {
        let outer = self.flags;
        let unclosed = self.error("this `(` is never closed");
        let node = if !self.eat('?') {
            self.capture(None)?
        } else if self.eat('>') {
            Node::Atomic(self.alternatives()?.into())
        } else {
            let behind = self.eat('<');
            if let Some(sign) = self.next_if(|c| matches!(c, '=' | '!')) {
                Node::Look { body: self.alternatives()?.into(), behind, negated: sign == '!' }
            } else if behind {
                let name = self.name()?;
                if self.names.iter().flatten().any(|taken| *taken == name) {
                    return Err(self.error(format!("two groups are named `{name}`")));
                }
                self.capture(Some(name))?
            } else if self.set_flags()? == ':' {
                self.alternatives()?
            } else {
                return Ok(None);
            }
        };
        if !self.eat(')') {
            return Err(unclosed);
        }
        self.flags = outer;
        Ok(Some(node))
    }

    fn capture(&mut self, name: Option<String>) -> Parsed<Node> {
        self.names.push(name);
        Ok(Node::Group(self.names.len(), self.alternatives()?.into()))
    }

    fn name(&mut self) -> Parsed<String> {
        let name = self.take_while(char::is_ascii_alphanumeric);
        if self.next() == Some('>') && name.starts_with(char::is_alphabetic) {
            return Ok(name);
        }
        Err(self.error("a group's name is a letter, then only letters and digits, then `>`"))
    }

    /// Applies flags such as `i-s`, and gives the `:` or `)` that ends them.
    fn set_flags(&mut self) -> Parsed<char> {
        let mut on = true;
        loop {
            match self.next() {
                Some(end @ (':' | ')')) => return Ok(end),
                Some('-') if on => on = false,
                Some('d') => self.flags.unix_lines = on,
                Some('i') => self.flags.any_case = on,
                Some('m') => self.flags.multiline = on,
                Some('s') => self.flags.dot_all = on,
                Some('u') => self.flags.unicode_case = on,
                Some('U') => {
                    self.flags.unicode_case = on;
                    self.flags.unicode_classes = on;
                }
                Some('x') => self.flags.comments = on,
                Some('P') => return Err(self.error("a named group is written `(?<name>…)`")),
                _ => return Err(self.error("expected a flag (one of `dimsuUx`), `:` or `)`")),
            }
        }
    }
}
