//! The whole flumix command line, with one more sink type for its configs.
//!
//! ```text
//! cargo run --example custom_binary agent -f examples/custom_binary.conf --exit-when-done
//! ```

use flumix::{Batch, BoxError, Sink, Types};

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Shout {
    /// How many exclamation marks follow each line.
    exclamation_marks: usize,
}

impl Sink for Shout {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        for event in batch.iter() {
            let line = String::from_utf8_lossy(event.body()).to_uppercase();
            println!("{line}{}", "!".repeat(self.exclamation_marks));
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    flumix::cli::run(Types::default().sink::<Shout>("shout"))
}
