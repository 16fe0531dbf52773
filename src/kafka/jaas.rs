//! Reads a login from JAAS syntax: `MODULE required name="value" ...;`.
//!
//! No error quotes the text, since it may hold a password.

use super::kerberos::Kerberos;

/// The section of a JAAS file that Kafka's clients use.
const SECTION: &str = "KafkaClient";

#[derive(Clone)]
pub(super) enum Login {
    Password { username: Option<String>, password: Option<String> },
    Kerberos { credentials: Kerberos, service: Option<String> },
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Punctuation(char),
}

/// Reads the value of `sasl.jaas.config`.
pub(super) fn parse_entry(entry: &str) -> Result<Login, String> {
    login(&tokens(entry))
}

/// Reads the section `KafkaClient` of the file that `java.security.auth.login.config` names.
pub(super) fn read_file(location: &str) -> Result<Login, String> {
    // To Java, a leading `=` means that no other file is read.
    let path = without_scheme(location.trim_start_matches('='));
    let in_file = |error: String| format!("the JAAS file {path}: {error}");
    let text = std::fs::read_to_string(path).map_err(|it| in_file(it.to_string()))?;
    let tokens = tokens(&text);
    let start = [Token::Word(SECTION.into()), Token::Punctuation('{')];
    let at = tokens.windows(start.len()).position(|pair| pair == start);
    let at = at.ok_or_else(|| in_file(format!("it has no section `{SECTION}`")))?;
    let section = tokens[at + start.len()..].split(|it| *it == Token::Punctuation('}')).next();
    let section = section.unwrap_or_default();
    if section.iter().any(|token| matches!(token, Token::Word(word) if word.contains("${"))) {
        return Err(in_file("`${...}` is not expanded here; use `sasl.jaas.config`".into()));
    }
    login(section).map_err(in_file)
}

fn without_scheme(location: &str) -> &str {
    location.strip_prefix("file:").map_or(location, |it| it.strip_prefix("//").unwrap_or(it))
}

fn login(entry: &[Token]) -> Result<Login, String> {
    let entry = entry.strip_suffix(&[Token::Punctuation(';')]).unwrap_or(entry);
    let words = entry.iter().map(|token| match token {
        Token::Word(word) => Ok(word.as_str()),
        Token::Punctuation(_) => Err("a login has exactly one module"),
    });
    let words = words.collect::<Result<Vec<_>, _>>()?;
    let malformed = "write the module, `required`, and then its options as `name=\"value\"`";
    let [module, _flag, options @ ..] = &words[..] else { return Err(malformed.into()) };
    let (options, []) = options.as_chunks() else { return Err(malformed.into()) };
    let option = |name: &str| options.iter().rfind(|[it, _]| *it == name).map(|[_, value]| *value);
    let is_on = |name| option(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    match module.rsplit('.').next() {
        Some("PlainLoginModule" | "ScramLoginModule") => {
            if options.iter().any(|[name, _]| !matches!(*name, "username" | "password")) {
                return Err("the module takes a user name and a password, and nothing else".into());
            }
            Ok(Login::Password {
                username: option("username").map(String::from),
                password: option("password").map(String::from),
            })
        }
        Some("Krb5LoginModule") => {
            let credentials = match (option("principal"), option("keyTab")) {
                (Some(principal), Some(keytab)) if is_on("useKeyTab") => Kerberos::Keytab {
                    principal: principal.into(),
                    keytab: without_scheme(keytab).into(),
                },
                _ if is_on("useTicketCache") => {
                    Kerberos::TicketCache(option("ticketCache").map(String::from))
                }
                _ => {
                    return Err("Kerberos needs `useKeyTab=true` with `keyTab` and `principal`, \
                        or else `useTicketCache=true`"
                        .into());
                }
            };
            Ok(Login::Kerberos { credentials, service: option("serviceName").map(String::from) })
        }
        _ => Err("the login modules are `Krb5LoginModule`, `PlainLoginModule` and \
            `ScramLoginModule`"
            .into()),
    }
}

/// Splits JAAS text, and leaves out its comments and each `=`.
fn tokens(mut text: &str) -> Vec<Token> {
    let is_separator = |c: char| c.is_whitespace() || c == '=';
    let is_punctuation = |c: char| matches!(c, ';' | '{' | '}');
    let mut tokens = Vec::new();
    loop {
        let mut chars = text.chars();
        let Some(first) = chars.next() else { return tokens };
        let after = |end| chars.as_str().split_once(end).map_or("", |(_, rest)| rest);
        text = match first {
            _ if text.starts_with("//") => after("\n"),
            _ if text.starts_with("/*") => after("*/"),
            _ if is_separator(first) => chars.as_str(),
            _ if is_punctuation(first) => {
                tokens.push(Token::Punctuation(first));
                chars.as_str()
            }
            '"' | '\'' => {
                let mut word = String::new();
                while let Some(next) = chars.next().filter(|&next| next != first) {
                    word.extend(if next == '\\' { chars.next() } else { Some(next) });
                }
                tokens.push(Token::Word(word));
                chars.as_str()
            }
            _ => {
                let end = text.find(|c| is_separator(c) || is_punctuation(c));
                let (word, rest) = text.split_at(end.unwrap_or(text.len()));
                tokens.push(Token::Word(word.into()));
                rest
            }
        };
    }
}
