//! A real S3 server, read back with curl.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::servers::{output_of, unique_folder, variable, with_hadoop};
use crate::support::{Site, files_in, wait_until};
use crate::{FILE_CHANNEL, lines, run_again, send, site, start_piped};

fn curl(path: &str, arguments: &[&str]) -> Vec<u8> {
    let keys = format!("{}:{}", variable("S3_KEY"), variable("S3_SECRET"));
    let mut curl = Command::new("curl");
    curl.args(["-sSf", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", &keys]);
    curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]).args(arguments);
    output_of(curl.arg(format!("{}/logs{path}", variable("S3_ENDPOINT"))))
}

/// The content of each object below `folder`, in the order of their keys.
fn objects(folder: &str) -> Vec<String> {
    let listing = String::from_utf8(curl(&format!("?list-type=2&prefix={folder}"), &[])).unwrap();
    let keys = listing.split("<Key>").skip(1).map(|rest| rest.split_once('<').unwrap().0);
    keys.map(|key| String::from_utf8(curl(&format!("/{key}"), &[])).unwrap()).collect()
}

fn s3_site(secret: &str, settings: &str) -> (Site, String) {
    let (folder, key) = (unique_folder(), variable("S3_KEY"));
    let site = site(&format!("hdfs.path = s3a://{key}:{secret}@logs/{folder}/day\n{settings}"));
    (with_hadoop(site, &[("fs.s3a.endpoint", &variable("S3_ENDPOINT"))]), folder)
}

fn staged(site: &Site) -> Vec<PathBuf> {
    let mut files = files_in(&site.path("state"));
    files.retain(|file| file.parent().unwrap().ends_with("staged"));
    files
}

fn wait_until_staged(site: &Site, text: &str) {
    let has_it = |file| fs::read_to_string(file).is_ok_and(|content| content.ends_with(text));
    wait_until("the events are staged", || staged(site).into_iter().any(has_it));
}

#[test]
#[ignore = "needs S3"]
fn a_stop_uploads_the_open_object_and_so_does_the_start_after_a_kill() {
    for channel in ["", FILE_CHANNEL] {
        let (site, folder) = s3_site(&variable("S3_SECRET"), "hdfs.rollInterval = 600");
        let site = site.and(channel);
        let (agent, mut pipe) = start_piped(&site);
        send(&mut pipe, 0..100);
        wait_until_staged(&site, &lines(0..100));
        agent.stop().succeeded().never_logged(&variable("S3_SECRET"));
        assert_eq!(objects(&folder), [lines(0..100)]);

        let (agent, mut pipe) = start_piped(&site);
        send(&mut pipe, 100..200);
        wait_until_staged(&site, &lines(100..200));
        agent.kill();
        run_again(&site);
        assert_eq!(objects(&folder).concat(), lines(0..200));
        assert!(staged(&site).is_empty());
    }
}

#[test]
#[ignore = "needs S3"]
fn a_retry_makes_no_copy_and_replaces_no_object() {
    // Small enough for one request, and large enough for several parts.
    for events in [10, 220_000] {
        let (site, folder) = s3_site(&variable("S3_SECRET"), "");
        let (agent, mut pipe) = start_piped(&site);
        send(&mut pipe, 0..events);
        wait_until_staged(&site, &lines(events - 1..events));
        agent.kill();
        let file = staged(&site).remove(0);
        let content = fs::read_to_string(&file).unwrap();
        let (_, key) = content.lines().next().unwrap().split_once(" logs").unwrap();
        curl(key, &["-X", "PUT", "-H", "Content-Type: text/plain", "-d", "theirs"]);
        run_again(&site);
        // As if the agent had died between the upload and the removal.
        fs::write(file.with_extension("").with_extension("ready"), &content).unwrap();
        run_again(&site);
        assert!(objects(&folder) == ["theirs".into(), lines(0..events)]);
        assert!(staged(&site).is_empty());
    }
}

#[test]
#[ignore = "needs S3"]
fn refused_uploads_bound_the_staging_and_show_no_key() {
    let (site, folder) = s3_site("wrong/secret", "hdfs.stagingLimit = 100kB");
    let site = site.and(FILE_CHANNEL);
    let site = site.and("a.sources.r.shell = sh -c\na.sources.r.command = cat in; touch read");
    site.write("in", lines(0..20_000));
    let agent = site.start();
    wait_until("the input is read", || site.path("read").exists());
    agent.wait_for_log("cannot upload");
    agent.stop().never_logged("wrong/").never_logged(&variable("S3_KEY"));
    let bytes: u64 = staged(&site).iter().map(|file| file.metadata().unwrap().len()).sum();
    // The write that reaches the limit is staged whole.
    assert!((100_000..700_000).contains(&bytes), "{bytes}");

    let config = site.read("agent.conf").replace("wrong/secret", &variable("S3_SECRET"));
    site.write("agent.conf", config);
    run_again(&site);
    assert!(objects(&folder).concat() == lines(0..20_000));
}
