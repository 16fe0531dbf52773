//! The forms of `flume-ng`'s arguments that clap cannot parse.

use std::ffi::OsString;

/// Flags for the JVM, whose value is part of the same word.
const JVM_PREFIXES: &[&str] = &["-X", "-javaagent", "-agentlib", "-agentpath"];

/// Flume's parser also takes long options after one dash, and has short ones of several letters.
const ONE_DASH: &[(&str, &str)] = &[
    ("-conf", "--conf"),
    ("-conf-file", "--conf-file"),
    ("-conf-uri", "--conf-uri"),
    ("-name", "--name"),
    ("-no-reload-conf", "--no-reload-conf"),
    ("-prov", "--conf-provider"),
    ("-pwd", "--conf-password"),
    ("-user", "--conf-user"),
];

/// Gives the arguments for clap, and the names of the JVM flags that were left out.
pub(super) fn translate(arguments: impl Iterator<Item = OsString>) -> (Vec<OsString>, Vec<String>) {
    let mut kept = Vec::new();
    let mut ignored = Vec::new();
    for argument in arguments {
        let text = argument.to_str().unwrap_or_default();
        if JVM_PREFIXES.iter().any(|prefix| text.starts_with(prefix)) {
            // Only the flag's name is logged, since its value may hold a Java agent's credentials.
            ignored.extend(text.split([':', '=']).next().map(str::to_owned));
        } else {
            let long = ONE_DASH.iter().find(|(short, _)| *short == text);
            kept.push(long.map_or(argument, |(_, long)| long.into()));
        }
    }
    // Flume takes `-D` flags before the subcommand too, so move the subcommand in front of them.
    let is_property = |argument: &&OsString| argument.as_encoded_bytes().starts_with(b"-D");
    let command = 1 + kept.iter().skip(1).take_while(is_property).count();
    if command < kept.len() {
        kept[1..=command].rotate_right(1);
    }
    (kept, ignored)
}
