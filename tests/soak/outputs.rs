//! Hands the files that the sinks have finished to the audit, and deletes them.

use std::fs;
use std::path::PathBuf;

use crate::audit::Audit;
use crate::layout::{ROUTES, Route, Sink};
use crate::support::files_in;

/// Takes the files that no sink will write to or cut back any more.
pub fn collect_finished(audit: &mut Audit) {
    for route in ROUTES {
        let mut files = files_in(&route.output());
        let open = match route.sink {
            Sink::FileRoll | Sink::Exec => files.len().checked_sub(1),
            Sink::Hdfs => files.iter().position(|file| file.extension() == Some("tmp".as_ref())),
        };
        files.truncate(open.unwrap_or(usize::MAX));
        collect(audit, route, files);
    }
}

/// Takes all files, once the agents have stopped.
pub fn collect_rest(audit: &mut Audit) {
    ROUTES.iter().for_each(|route| collect(audit, route, files_in(&route.output())));
}

pub fn collect(audit: &mut Audit, route: &Route, files: Vec<PathBuf>) {
    for file in files {
        let mut content = fs::read(&file).unwrap();
        if route.sink == Sink::Exec {
            // A kill can cut the command's own write short. That event has to come again.
            content.truncate(memchr::memrchr(b'\n', &content).map_or(0, |end| end + 1));
        }
        if let Err(violation) = audit.read(route, &content) {
            panic!("{violation:?} in {file:?}");
        }
        fs::remove_file(file).unwrap();
    }
}
