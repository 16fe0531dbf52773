use crate::pattern::{BudgetExceeded, Pattern, Replacement};

fn replace(pattern: &str, with: &str, text: &[u8]) -> Result<Vec<u8>, BudgetExceeded> {
    let mut pattern = Pattern::new(pattern).unwrap();
    let (replacement, mut out) = (Replacement::new(with, &pattern).unwrap(), Vec::new());
    let result = pattern.replace_all(text, &replacement, &mut out);
    assert!(result.is_ok() || out.is_empty());
    result.map(|_| out)
}

#[test]
fn matches_what_java_matches() {
    // Each match is in ‹›.
    for (pattern, marked) in [
        (r"(?i)error|é", "‹Error› É ‹é›"),
        (r"(?iu)école", "‹ÉCOLE› ecole"),
        (r"(a(?i)b|c)d", "‹aBd› ‹Cd› CD"),
        (r"\w+|\d", "é‹t›é ١"),
        (r"(?U)\w+", "‹été› ‹١›"),
        (r"a.b", "a\rb a\u{85}b a\u{2028}b ‹a😀b›"),
        (r"$", "a\n‹›\r\n‹›"),
        (r"(?m)^", "‹›a\n‹›b\r\n‹›c\n"),
        (r"(?m)$", "a‹›\u{2028}b‹›\r\nc‹›"),
        (r"\b", "‹›été‹› ‹›e\u{301}_1‹›-"),
        (r"\b(\w+) \1\b", "‹the the› then"),
        (r"(?i)(?<x>a)\k<x>", "‹aA›"),
        (r"\Q[a.b]*\E\d", "‹[a.b]*1› a1"),
        (r"[a-z&&[^aeiou]]+", "‹r›ai‹n›"),
        (r"[[:digit:]]+", "1‹dig:t›"),
        (r"[^\u0020-\uD7FF\uE000-\uFFFD]", "\u{D7FF}\u{E000}‹\u{1}›"),
        (r"\p{Upper}\p{javaLowerCase}", "‹Aé› Éa"),
        (r"\p{IsHan}|\p{InCyrillic}|\p{Sc}", "‹日›a‹д›‹€›"),
        (r"\x41\u0042\0103\h\e\cA\uD83D\uDE00\R\z", "‹ABC \x1b\x01😀\r\n›"),
        (r"\R{2}", "a\r\nb‹\n\r\n›"),
        (r"\<\d+\>\/\_}]", "‹<13>/_}]›"),
        ("(?x) a b # c\n [ d ]", "‹abd›"),
        (r"\d(?=\d{4})", "‹4›‹1›1122 12"),
        (r"(?<=id=|token: {1,3})\w+", "id=‹a› token:  ‹b› c"),
        (r"a++a|(?>b|bc)d", "aaa bcd ‹bd›"),
        (r"(?:a+b?){2}+", "aa ‹aba›"),
        (r"\Ga", "‹a›‹a›ba"),
        (r"(<).+?>", "‹<b>›x‹<>>›"),
        (r"x*", "‹›é‹xx›‹›c‹›"),
        (r"(?:|a)*", "‹›a‹›"),
    ] {
        let out = replace(pattern, "‹$0›", marked.replace(['‹', '›'], "").as_bytes()).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), marked, "{pattern}");
    }
}

#[test]
fn an_invalid_byte_is_a_character_and_passes_through() {
    assert_eq!(replace(r"a.[^x]b", "-", b"\xe2a\xff\x80b\x82").unwrap(), b"\xe2-\x82");
    assert_eq!(replace(r"^..$", "-", "é".as_bytes()).unwrap(), "é".as_bytes());
}

#[test]
fn captures_give_each_group_that_took_part() {
    let mut pattern = Pattern::new(r"(?<key>\w+)(?:=(\d+))?").unwrap();
    assert_eq!(pattern.group_count(), 2);
    let mut groups = |text| pattern.captures(text).unwrap().map(|c| [1, 2, 3].map(|n| c.get(n)));
    assert_eq!(groups(b" a=12"), Some([Some(1..2), Some(3..5), None]));
    assert_eq!(groups(b"key"), Some([Some(0..3), None, None]));
    assert_eq!(groups(b"="), None);
}

#[test]
fn a_whole_match_tries_every_alternative() {
    let mut pattern = Pattern::new(r"app|app\.log").unwrap();
    assert_eq!(pattern.matches_whole(b"app.log"), Ok(true));
    assert_eq!(pattern.matches_whole(b"app.log.1"), Ok(false));
}

#[test]
fn replacements_follow_javas_rules() {
    let pattern = r"(?<x>a)|(b)";
    assert_eq!(replace(pattern, r"[$10|$2|${x}\$\\]", b"ab").unwrap(), br"[a0||a$\][0|b|$\]");
    for bad in ["$3", "${y}", "${x", "5$", "$x", "\\"] {
        assert!(Replacement::new(bad, &Pattern::new(pattern).unwrap()).is_err(), "{bad}");
    }
}

#[test]
fn a_bad_pattern_is_a_config_error_that_says_what_and_where() {
    for (pattern, problem, column) in [
        (r#"^{"a""#, r"write `\{`", 2),
        ("a(bc", "never closed", 2),
        ("(?<log_level>a)", "letters and digits", 7),
        ("(?P<l>a)", "(?<name>", 3),
        (r"\Qab\E\X", "not supported", 8),
        (r"\p{Nope}", "`Nope`", 8),
        ("*.log", "nothing to repeat", 1),
        (&"(".repeat(5000), "deep", 51),
        ("((ab){999}){999}", "written out", 1),
    ] {
        let error = serde_json::from_value::<Pattern>(pattern.into()).unwrap_err().to_string();
        assert!(error.contains(problem) && error.ends_with(&format!(" {column})")), "{error}");
    }
}

#[test]
fn a_pattern_is_stored_as_its_text() {
    fn store(setting: impl serde::Serialize + Clone + Send + Sync) -> serde_json::Value {
        serde_json::to_value(setting).unwrap()
    }
    assert_eq!(store(Pattern::new(r"\d+").unwrap()), r"\d+");
    assert_eq!(schemars::schema_for!(Pattern).get("type").unwrap(), "string");
}

#[test]
fn runaway_backtracking_gives_up() {
    let line = [b"b ".as_slice(), &[b'a'; 10_000], b"\n"].concat();
    assert_eq!(replace(r"b|(?=a*x)a", "", &line), Err(BudgetExceeded));
    let mut pattern = Pattern::new(r"(a+)+\1b|c").unwrap();
    let buffer = [[b'a'; 60].as_slice(), b" b\nx\nc\n"].concat();
    let lines: Vec<_> = pattern.matching_lines(&buffer).collect();
    assert_eq!(lines, [(0..62, Err(BudgetExceeded)), (65..66, Ok(()))]);
}

#[test]
fn ordinary_patterns_finish_where_java_would_not() {
    let mut text = vec![b'a'; 300_000];
    assert_eq!(replace(r"a.*x|a", "", &text).unwrap(), b"");
    assert_eq!(replace(r"(a|b)+", "$1", &text).unwrap(), b"a");
    text.truncate(20_000);
    text.extend("é!".bytes());
    assert_eq!(replace(r"(a+)+\b", "", &text).unwrap(), text);
}
