//! The servers that `.ci/servers` runs.

use std::process::Command;

use crate::support::Site;

pub(crate) fn variable(name: &str) -> String {
    std::env::var(name).expect("this test runs under .ci/servers")
}

/// Runs a command that must succeed, and gives its stdout.
#[track_caller]
pub(crate) fn output_of(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// A name that no other test uses.
pub(crate) fn unique_folder() -> String {
    format!("test-{:x}", fastrand::u64(..))
}

pub(crate) fn xml(properties: &[(&str, &str)]) -> String {
    let property = |(name, value): &(&str, &str)| {
        format!("<property><name>{name}</name><value>{value}</value></property>")
    };
    properties.iter().map(property).collect()
}

/// Gives the site's sink a Hadoop configuration.
pub(crate) fn with_hadoop(site: Site, properties: &[(&str, &str)]) -> Site {
    site.write("conf/core-site.xml", format!("<configuration>{}</configuration>", xml(properties)));
    let folder = site.path("conf");
    site.and(&format!("a.sinks.k.hdfs.confDir = {}", folder.display()))
}
