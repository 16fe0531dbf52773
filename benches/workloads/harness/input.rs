//! Seeded application logs: every line is distinct, and lengths vary.

use std::io::Write;

use fastrand::Rng;

const WORDS: &[&str] = &[
    "request",
    "completed",
    "cache",
    "miss",
    "for",
    "key",
    "upstream",
    "retry",
    "scheduled",
    "after",
    "timeout",
    "replica",
    "lag",
    "session",
    "opened",
    "closed",
    "by",
    "peer",
    "shard",
    "rebalanced",
    "queue",
    "depth",
    "payment",
    "accepted",
    "index",
    "refreshed",
    "token",
    "expired",
    "from",
    "pool",
];
const FOREIGN_WORDS: &[&str] =
    &["grüße", "запрос", "завершён", "日志", "请求完成", "déjà", "エラー", "résumé", "retry", "✓"];
const MODULES: &[&str] = &["http.server", "db.pool", "auth", "billing.worker", "search.index"];

/// What the lines look like.
#[derive(Clone, Copy)]
pub struct Shape {
    pub name: &'static str,
    /// About how long a line is, on average.
    pub length: usize,
    words: &'static [&'static str],
}

pub const SHORT: Shape = Shape { name: "40 B", length: 40, words: WORDS };
pub const USUAL: Shape = Shape { name: "150 B", length: 150, words: WORDS };
pub const LONG: Shape = Shape { name: "3 kB", length: 3000, words: WORDS };
pub const NON_ASCII: Shape = Shape { name: "non-ASCII", length: 150, words: FOREIGN_WORDS };

/// The size of a workload's input, which is about two million usual lines.
pub const FULL_SIZE: usize = 300_000_000;

/// At least `bytes` bytes of whole lines. A tenth of them are WARN or ERROR.
pub fn log_lines(shape: Shape, bytes: usize) -> Vec<u8> {
    let (mut rng, mut text) = (Rng::with_seed(7), Vec::with_capacity(bytes + 2 * shape.length));
    for number in 0_u64.. {
        if text.len() >= bytes {
            break;
        }
        let end = text.len() + rng.usize(shape.length * 2 / 3..shape.length * 4 / 3) - 5;
        let level = match rng.u8(..100) {
            0..3 => "ERROR",
            3..10 => "WARN",
            10..25 => "DEBUG",
            _ => "INFO",
        };
        if shape.length >= USUAL.length {
            let (second, module) = (number / 1000, rng.choice(MODULES).unwrap());
            let (hour, minute) = (second / 3600 % 24, second / 60 % 60);
            let time =
                format_args!("{hour:02}:{minute:02}:{:02}.{:03}", second % 60, number % 1000);
            write!(text, "2026-03-05T{time}Z {level} {module} id={number} user=u{}", rng.u16(..))
                .unwrap();
        } else {
            write!(text, "{level} id={number}").unwrap();
        }
        while text.len() < end {
            text.push(b' ');
            text.extend(rng.choice(shape.words).unwrap().as_bytes());
        }
        text.push(b'\n');
    }
    text
}

/// Each line with its LF.
pub fn lines_of(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

/// The lines as RFC 3164 messages from forty hosts.
pub fn syslog_messages(text: &[u8]) -> Vec<u8> {
    let mut messages = Vec::new();
    for (number, line) in lines_of(text).enumerate() {
        let (second, host) = (number / 50_000 % 60, number % 40);
        write!(messages, "<134>Mar  5 10:00:{second:02} web{host:02} app: ").unwrap();
        messages.extend_from_slice(line);
    }
    messages
}
