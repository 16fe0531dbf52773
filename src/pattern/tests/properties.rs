use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::pattern::{DatePattern, Pattern, Replacement};

fn one_of(words: &'static str) -> impl Strategy<Value = String> + Clone {
    select(words.split(' ').map(String::from).collect::<Vec<_>>())
}

fn patterns() -> impl Strategy<Value = String> {
    let atom = one_of(r"a a b ab é . \s \w [^a] \n \R ^ $ \b \B \z (?m:^) (?m:$) (?s:.) \1");
    atom.prop_recursive(3, 12, 3, |inner| {
        let open = one_of("( ( ( (?: (?: (?> (?= (?! (?<= (?<!");
        prop_oneof![
            2 => vec(inner.clone(), 2..4).prop_map(|parts| parts.concat()),
            1 => vec(inner.clone(), 2).prop_map(|parts| parts.join("|")),
            1 => (open, inner, one_of("  * + ? *? {1,2}")).prop_map(|(a, b, c)| a + &b + ")" + &c),
        ]
    })
}

fn lines() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let pieces: &[&[u8]] =
        &[b"a", b"a", b"b", b"ab", b" ", b"\r", b"\xc3\xa9", b"\xc2\x85", b"\xff"];
    vec(vec(select(pieces), 0..6).prop_map(|pieces| pieces.concat()), 0..12)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn matching_lines_are_those_that_match_alone(pattern in patterns(), lines in lines()) {
        let mut pattern = Pattern::new(&pattern).unwrap();
        let buffer: Vec<u8> = lines.iter().flat_map(|line| line.iter().chain(b"\n")).copied().collect();
        let bulk: Vec<_> = pattern.matching_lines(&buffer).map(|(at, _)| &buffer[at]).collect();
        let alone: Vec<_> = lines.iter().filter(|line| pattern.is_match(line).unwrap()).collect();
        prop_assert_eq!(bulk, alone);
    }

    #[test]
    fn the_engines_agree(pattern in patterns(), lines in lines()) {
        // The added alternative never matches, but no automaton can tell.
        let mut both = [format!("{pattern}|(?!)"), pattern].map(|text| Pattern::new(&text).unwrap());
        let mark = Replacement::new("<$0>", &both[0]).unwrap();
        for text in lines.chunks(2).map(|pair| pair.join(&b'\n')) {
            let [backtracked, chosen] = both.each_mut().map(|pattern| {
                let mut out = Vec::new();
                (pattern.is_match(&text), pattern.replace_all(&text, &mark, &mut out), out)
            });
            prop_assert_eq!(backtracked, chosen);
        }
    }

    #[test]
    fn a_leading_run_can_be_skipped(
        run in one_of(r"\S+ \S* [^b]+ a+ [aé]* \w{2,} .+"),
        next in one_of(r"b a é \x20 \r"),
        rest in patterns(),
        lines in lines(),
    ) {
        let mut pattern = Pattern::new(&format!("^{run}{next}(?:{rest})")).unwrap();
        for text in lines {
            prop_assert_eq!(pattern.is_match(&text), pattern.captures(&text).map(|c| c.is_some()));
        }
    }

    #[test]
    fn no_text_panics(
        pieces in vec(one_of(r"\ \ ( ) (? [ ] { } ^ $ - && < > = : , | * + ? ' # 0 1 99999999 é Q E p x u c k y M S Z \uD800 (?x) \p{"), 0..8),
        body in vec(any::<u8>(), 0..12),
    ) {
        let text = pieces.concat();
        if let Ok(date) = DatePattern::new(&text) {
            date.parse(&body, &jiff::tz::TimeZone::UTC);
        }
        if let Ok(mut pattern) = Pattern::new(&text) {
            prop_assert_eq!(pattern.is_match(&body), pattern.captures(&body).map(|c| c.is_some()));
            if let Ok(replacement) = Replacement::new(&text, &pattern) {
                prop_assert!(pattern.replace_all(&body, &replacement, &mut Vec::new()).is_ok());
            }
        }
    }
}
