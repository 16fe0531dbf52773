//! The commands that events pass through: those of `exec` interceptors and of `exec` sinks.

use std::fs;

use rustix::process::Pid;

/// Answers each event with itself.
pub const STEP: &str = "coprocess-step.sh";
/// Writes its input into the folder `$1`, and acknowledges it.
pub const SINK: &str = "coprocess-sink.sh";

/// Writes the scripts into the current folder.
pub fn install() {
    fs::write(STEP, r#"while IFS= read -r event; do printf '[%s]\n' "$event"; done"#).unwrap();
    // The files are short, since the audit reads only those that are finished.
    let sink = r#"mkdir -p "$1"; start=$(date +%s%N); count=0
        while IFS= read -r line; do
            printf '%s\n' "$line" >> "$1/$start-$((count / 8))" || exit
            count=$((count + 1))
            echo ok
        done"#;
    fs::write(SINK, sink).unwrap();
}

/// The processes in the soak's namespace that run `script`.
pub fn running(script: &str) -> Vec<Pid> {
    let runs_it = |process: &fs::DirEntry| {
        let line = fs::read(process.path().join("cmdline")).unwrap_or_default();
        line.starts_with(format!("sh\0{script}\0").as_bytes())
    };
    let processes = fs::read_dir("/proc").unwrap().flatten().filter(runs_it);
    processes.filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?)).collect()
}
