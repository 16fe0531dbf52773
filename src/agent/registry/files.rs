//! The sources that read files.

use crate::agent::Types;

const TAILDIR: &str = "org.apache.flume.source.taildir.TaildirSource";
const SPOOLDIR: &str = "org.apache.flume.source.SpoolDirectorySource";

#[cfg(feature = "tail")]
pub(super) fn register(types: &mut Types) {
    types.sources.add_documented::<crate::source::TailDir>("taildir").class(TAILDIR);
    types.sources.add_documented::<crate::source::SpoolDir>("spooldir").class(SPOOLDIR);
}

#[cfg(not(feature = "tail"))]
pub(super) fn register(types: &mut Types) {
    for (name, class) in [("taildir", TAILDIR), ("spooldir", SPOOLDIR)] {
        types.sources.unavailable(name, &[class], "this build lacks the `tail` feature");
    }
}
