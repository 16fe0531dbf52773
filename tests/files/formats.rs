//! Stored positions that every later release must open.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::support::Site;
use crate::{SPOOLDIR, TAILDIR, run_until};

/// A source, the file that it keeps, and that file's fixture.
const STORES: [(&str, &str, &str); 4] = [
    (TAILDIR, "saved/positions.flumix.new1", "journal"),
    (TAILDIR, "saved/positions.flumix", "taildir"),
    (SPOOLDIR, "saved/.flumix-r.json", "spooldir"),
    (SPOOLDIR, "saved/a.COMPLETED", "record"),
];

/// Says that the line `old` of `in/a` has been delivered.
pub(crate) fn fixture(site: &Site, name: &str) -> String {
    let path = format!("{}/tests/data/positions-v1/{name}", env!("CARGO_MANIFEST_DIR"));
    let inode = fs::metadata(site.path("in/a")).unwrap().ino().to_string();
    let text = fs::read_to_string(path).unwrap().replace("INODE", &inode);
    text.replace("FOLDER", site.path("in").to_str().unwrap())
}

fn site(source: &str) -> Site {
    let policy = if source == SPOOLDIR { "\ntrackingPolicy = tracker_dir" } else { "" };
    let site = Site::with_source(&format!("{source}{policy}"));
    site.write("agent.conf", site.read("agent.conf").replace('@', site.path("").to_str().unwrap()));
    site.write("in/a", "old\nnew\n");
    site
}

/// The fixtures name no device, so this also shows that a changed device number resends nothing.
#[test]
fn version_1_is_resumed_from() {
    for (source, store, name) in STORES {
        let site = site(source);
        site.write(store, fixture(&site, name));
        run_until(&site, 1);
        assert_eq!(site.lines(), ["new"], "{store}");
    }
}

#[test]
fn a_newer_version_is_refused_untouched() {
    for (source, store, name) in STORES {
        let site = site(source);
        let newer = fixture(&site, name).replace("\"version\":1", "\"version\":2");
        site.write(store, &newer);
        let agent = site.start();
        agent.wait_for_log("in format 2");
        agent.stop();
        assert_eq!((site.read(store), site.lines()), (newer, Vec::new()));
    }
}
