//! Flume's config filters: `${name['key']}`.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use encoding_rs::Encoding;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;

use super::lookup::Answer;
use super::{Build, Mode, Registry, Report, Section, Validator};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_LINE_BYTES: usize = 1 << 20;

enum Filter {
    Env,
    External { command: Vec<String>, charset: &'static Encoding },
    NotRun,
}

#[derive(Default)]
pub(super) struct Filters {
    by_name: HashMap<String, Filter>,
    answers: HashMap<(String, String), Answer>,
}

impl Filters {
    pub(super) fn new(section: &Section, mode: Mode, report: &mut Report) -> Filters {
        let class = |name| format!("org.apache.flume.configfilter.{name}ConfigFilter");
        let mut types = Registry::new("config filter");
        types.add::<Env>("env").class(&class("EnvironmentVariable"));
        types.add::<External>("external").class(&class("ExternalProcess"));
        let reason = "Hadoop credential stores cannot be read; use an `external` filter";
        types.unavailable("hadoop", &[&class("HadoopCredentialStore")], reason);

        let mut filters = Filters::default();
        for member in section.members(report) {
            let filter = match types.build(&member, None, report) {
                Some((_, Filter::External { .. })) if mode == Mode::Check => Filter::NotRun,
                Some((_, filter)) => filter,
                None => Filter::NotRun,
            };
            filters.by_name.insert(member.name().to_owned(), filter);
        }
        section.report_unread(report);
        filters
    }

    /// The result for a variable such as `name['key']`, or `None` if the variable names no filter.
    pub(super) fn answer(
        &mut self,
        variable: &str,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Option<Answer> {
        let (name, key) = variable.strip_suffix(']')?.split_once('[')?;
        let key = key.trim_matches(['\'', '"']);
        let filter = self.by_name.get(name).filter(|_| !key.is_empty())?;
        let answer = self.answers.entry((name.into(), key.into())).or_insert_with(|| {
            let value = match filter {
                Filter::NotRun => return Answer::Pending,
                Filter::Env => env(key).ok_or("the environment variable is not set".into()),
                Filter::External { command, charset } => run(command, key)
                    .map(|line| charset.decode(&line).0.trim_end_matches(['\r', '\n']).to_owned())
                    .map_err(|error| format!("the filter's command failed: {error}")),
            };
            value.map_or_else(Answer::Unset, Answer::Secret)
        });
        Some(answer.clone())
    }
}

#[derive(Deserialize)]
struct Env {}

impl Build<Filter> for Env {
    fn build(self, _: &mut Validator<'_>) -> Filter {
        Filter::Env
    }
}

#[derive(Deserialize)]
struct External {
    command: Vec<String>,
    charset: Option<String>,
}

impl Build<Filter> for External {
    fn build(self, validator: &mut Validator<'_>) -> Filter {
        let label = self.charset.as_deref().unwrap_or("UTF-8");
        let Some(charset) = Encoding::for_label(label.as_bytes()) else {
            validator.error("charset", "unknown character set");
            return Filter::NotRun;
        };
        Filter::External { command: self.command, charset }
    }
}

/// The first line that the command prints when it is given `key`.
fn run(command: &[String], key: &str) -> io::Result<Vec<u8>> {
    let (program, arguments) = command.split_first().ok_or(io::Error::other("it is empty"))?;
    let mut command = Command::new(program);
    #[cfg(target_os = "linux")]
    {
        // A signal can end the agent in the middle of its start, and the command must end with it.
        let die_with_agent =
            || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
        // SAFETY: the closure only makes one system call.
        unsafe { command.pre_exec(die_with_agent) };
    }
    let mut child = command
        .args(arguments)
        .arg(key)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    let line = first_line(&mut child);
    if child.try_wait()?.is_none() {
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
        child.wait()?;
    }
    line
}

fn first_line(child: &mut Child) -> io::Result<Vec<u8>> {
    let deadline = Instant::now() + COMMAND_TIMEOUT;
    let timed_out = || io::Error::other(format!("it took more than {COMMAND_TIMEOUT:?}"));
    let mut output = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut line = Vec::new();
        let read = output.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line);
        let _ = sender.send(read.map(|_| line));
        // The command must not block on the rest, or die of a closed pipe.
        io::copy(&mut output, &mut io::sink())
    })?;
    let line = receiver.recv_timeout(COMMAND_TIMEOUT).map_err(|_| timed_out())??;
    if line.len() > MAX_LINE_BYTES {
        return Err(io::Error::other("its first line is longer than 1 MiB"));
    }
    loop {
        match child.try_wait()? {
            Some(status) if !status.success() => return Err(io::Error::other(status.to_string())),
            Some(_) if line.is_empty() => return Err(io::Error::other("it printed nothing")),
            Some(_) => return Ok(line),
            None if Instant::now() > deadline => return Err(timed_out()),
            None => thread::sleep(Duration::from_millis(2)),
        }
    }
}
