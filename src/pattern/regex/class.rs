//! Sets of characters, and Java's names for them.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

use super::syntax::Case;

/// Parses a constant set, which is written like the inside of a class in the `regex` crate's
/// syntax.
pub(super) fn of(members: &str) -> ClassUnicode {
    lookup(members).expect("a built-in class parses")
}

fn lookup(members: &str) -> Option<ClassUnicode> {
    match regex_syntax::parse(&format!("[{members}]")).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(set)) => Some(set),
        HirKind::Literal(one) => {
            let c = str::from_utf8(&one.0).ok()?.chars().next()?;
            Some(range(c.into(), c.into()))
        }
        _ => Some(ClassUnicode::empty()),
    }
}

/// The code points from `low` to `high`, less the surrogates, which UTF-8 cannot hold.
pub(super) fn range(low: u32, high: u32) -> ClassUnicode {
    let low = char::from_u32(low).unwrap_or('\u{E000}');
    let high = char::from_u32(high).unwrap_or('\u{D7FF}');
    ClassUnicode::new((low <= high).then(|| ClassUnicodeRange::new(low, high)))
}

pub(super) fn everything() -> ClassUnicode {
    range(0, char::MAX.into())
}

pub(super) fn negated_if(negated: bool, set: ClassUnicode) -> ClassUnicode {
    if !negated {
        return set;
    }
    let mut rest = everything();
    rest.difference(&set);
    rest
}

pub(super) fn contains(set: &ClassUnicode, c: char) -> bool {
    let ranges = set.ranges();
    ranges.get(ranges.partition_point(|r| r.end() < c)).is_some_and(|r| r.start() <= c)
}

/// Adds the other case of each letter.
pub(super) fn fold(mut set: ClassUnicode, case: Case) -> ClassUnicode {
    match case {
        Case::Exact => {}
        Case::Unicode => set.case_fold_simple(),
        Case::Ascii => {
            for letter in (b'A'..=b'Z').chain(b'a'..=b'z') {
                if contains(&set, letter.into()) {
                    let other = char::from(letter ^ 0x20);
                    set.push(ClassUnicodeRange::new(other, other));
                }
            }
        }
    }
    set
}

/// The set of `\d`, `\h`, `\s`, `\v` or `\w`; a capital negates it.
pub(super) fn shorthand(letter: char, unicode: bool) -> Option<ClassUnicode> {
    let members = match (letter.to_ascii_lowercase(), unicode) {
        ('d', false) => "0-9",
        ('d', true) => r"\d",
        ('s', false) => "[:space:]",
        ('s', true) => r"\s",
        ('w', false) => "[:word:]",
        ('w', true) => r"\w",
        ('h', _) => r"\t\x{180E}\p{Zs}",
        ('v', _) => r"\n-\r\x{85}\x{2028}\x{2029}",
        _ => return None,
    };
    Some(negated_if(letter.is_ascii_uppercase(), of(members)))
}

/// The set of `\p{name}`. With `unicode`, the POSIX names reach beyond ASCII.
pub(super) fn property(name: &str, unicode: bool, any_case: bool) -> Option<ClassUnicode> {
    if let Some((key, value)) = name.split_once('=') {
        return match key.to_ascii_lowercase().as_str() {
            "sc" | "script" => table("sc", value),
            "blk" | "block" => block(value),
            "gc" | "general_category" => category(value, any_case),
            _ => None,
        };
    }
    if let Some(name) = name.strip_prefix("In") {
        return block(name);
    }
    if let Some(name) = name.strip_prefix("Is") {
        return (binary(name, any_case).or_else(|| category(name, any_case)))
            .or_else(|| table("sc", name));
    }
    unicode.then(|| binary(name, any_case)).flatten().or_else(|| category(name, any_case))
}

fn table(key: &str, value: &str) -> Option<ClassUnicode> {
    let is_name = value.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| lookup(&format!(r"\p{{{key}={value}}}")))?
}

/// Unicode's yes-or-no properties, and the POSIX names in their Unicode sense.
fn binary(name: &str, any_case: bool) -> Option<ClassUnicode> {
    Some(of(match name.to_ascii_lowercase().replace('_', "").as_str() {
        "lower" | "lowercase" | "upper" | "uppercase" | "titlecase" if any_case => r"\p{Cased}",
        "lower" | "lowercase" => r"\p{Lowercase}",
        "upper" | "uppercase" => r"\p{Uppercase}",
        "titlecase" => r"\p{Lt}",
        "alpha" | "alphabetic" => r"\p{Alphabetic}",
        "alnum" => r"\p{Alphabetic}\d",
        "assigned" => r"\P{Cn}",
        "blank" => r"\t\p{Zs}",
        "cntrl" | "control" => r"\p{Cc}",
        "digit" => r"\d",
        "graph" => r"^\pZ\p{Cc}\p{Cn}",
        "ideographic" => r"\p{Ideographic}",
        "joincontrol" => r"\p{Join_Control}",
        "letter" => r"\pL",
        "noncharactercodepoint" => r"\p{Noncharacter_Code_Point}",
        "print" => r"^\p{Zl}\p{Zp}\p{Cc}\p{Cn}",
        "punct" | "punctuation" => r"\pP",
        "space" | "whitespace" => r"\s",
        "word" => r"\w",
        "xdigit" | "hexdigit" => r"\d\p{Hex_Digit}",
        _ => return None,
    }))
}

/// General categories, the POSIX names in their ASCII sense, and `java.lang.Character`'s tests.
fn category(name: &str, any_case: bool) -> Option<ClassUnicode> {
    const IGNORABLE: &str = r"\x00-\x08\x0E-\x1B\x7F-\x9F\p{Cf}";
    Some(match name {
        "Lu" | "Ll" | "Lt" if any_case => of(r"\p{LC}"),
        "Lower" | "Upper" if any_case => of("[:alpha:]"),
        "ASCII" | "Alnum" | "Alpha" | "Blank" | "Cntrl" | "Digit" | "Graph" | "Lower" | "Print"
        | "Punct" | "Space" | "Upper" | "XDigit" => of(&format!("[:{}:]", name.to_lowercase())),
        "all" => everything(),
        "Cs" => ClassUnicode::empty(),
        "L1" => range(0, 0xFF),
        "LD" | "javaLetterOrDigit" => of(r"\pL\d"),
        "javaLowerCase" | "javaUpperCase" | "javaTitleCase" | "javaAlphabetic" | "javaDigit"
        | "javaIdeographic" | "javaLetter" => binary(name.strip_prefix("java")?, any_case)?,
        "javaDefined" => of(r"\P{Cn}"),
        "javaISOControl" => of(r"\p{Cc}"),
        "javaMirrored" => of(r"\p{Bidi_Mirrored}"),
        "javaSpaceChar" => of(r"\pZ"),
        "javaWhitespace" => of(r"\t-\r\x1C-\x1F[\pZ--\xA0\x{2007}\x{202F}]"),
        "javaIdentifierIgnorable" => of(IGNORABLE),
        "javaJavaIdentifierStart" => of(r"\pL\p{Nl}\p{Sc}\p{Pc}"),
        "javaJavaIdentifierPart" => {
            of(&[r"\pL\p{Nl}\p{Sc}\p{Pc}\d\p{Mc}\p{Mn}", IGNORABLE].concat())
        }
        "javaUnicodeIdentifierStart" => of(r"\pL\p{ID_Start}"),
        "javaUnicodeIdentifierPart" => of(&[r"\pL\p{ID_Continue}", IGNORABLE].concat()),
        _ if name.len() <= 2 => table("gc", name)?,
        _ => return None,
    })
}

fn block(name: &str) -> Option<ClassUnicode> {
    let plain = |name: &str| name.replace([' ', '_', '-'], "").to_ascii_lowercase();
    let name = plain(name);
    let name = match name.as_str() {
        "greek" => "greekandcoptic",
        "cyrillicsupplementary" => "cyrillicsupplement",
        "combiningmarksforsymbols" => "combiningdiacriticalmarksforsymbols",
        name => name,
    };
    // Every block begins at a multiple of 16.
    ('\0'..=char::MAX)
        .step_by(16)
        .filter_map(|c| unicode_blocks::find_unicode_block(c).filter(|b| b.start() == c as u32))
        .find(|block| plain(block.name()) == name)
        .map(|block| range(block.start(), block.end()))
}
