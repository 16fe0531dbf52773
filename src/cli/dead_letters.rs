//! `flumix dead-letters`.

use std::process::ExitCode;

use super::locator::AgentLocator;
use super::print;
use crate::BoxError;
use crate::dead_letter::DeadLetterFile;

#[derive(clap::Args)]
pub(super) struct Args {
    /// What to do with them
    #[arg(value_enum, default_value = "list")]
    action: Action,
    #[command(flatten)]
    agent: AgentLocator,
    /// Only those of this source or sink
    #[arg(long, value_name = "NAME")]
    only: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Count them, and show where they are
    List,
    /// Have each source or sink send its own again
    Resend,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode, BoxError> {
        let state_dir = self.agent.state_dir()?;
        let mut files = DeadLetterFile::find(&state_dir)?;
        let mut outboxes = DeadLetterFile::outboxes(&state_dir)?;
        if let Some(name) = &self.only {
            let is_wanted = |component: &str| std::path::Path::new(component).ends_with(name);
            files.retain(|file| is_wanted(file.component()));
            outboxes.retain(|(component, _)| is_wanted(component));
        }
        for (component, outbox) in &outboxes {
            print(format_args!(
                "{component}: the events in {} are yet to be sent again\n",
                outbox.display()
            ))?;
        }
        if files.is_empty() && outboxes.is_empty() {
            let whose = self.only.map(|name| format!(" of `{name}`")).unwrap_or_default();
            return print(format_args!("there are no dead letters{whose} in {state_dir:?}\n"));
        }
        for file in files {
            let letters = format!("{}: {} event(s)", file.component(), file.count()?);
            let outcome = match self.action {
                Action::List => format!("in {}", file.path().display()),
                Action::Resend => {
                    file.resend()?;
                    "will be sent again, within seconds or when the agent next starts".to_owned()
                }
            };
            print(format_args!("{letters} {outcome}\n"))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
