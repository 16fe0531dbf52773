//! Files that a reset or a bad disk has damaged.

use std::fs;
use std::path::Path;

use crate::support::files_in;
use crate::{assert_output, drain, file_site, lines, queue, segments};

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_flipped_byte_and_a_torn_tail_cost_only_their_frames() {
    let (site, input) = (file_site("maxFileSize = 2MB"), lines(0..80_000));
    queue(&site, &input);
    let files = segments(&site, "data");
    edit(&files[1], |bytes| bytes[1_000_000] ^= 1);
    // Without the checkpoints the newest segment is unsealed, as after a reset.
    ["data/marks.0", "data/marks.1"].iter().for_each(|name| site.write(name, ""));
    edit(files.last().unwrap(), |bytes| bytes.extend([0; 5000]));

    let verified = site.run("channel verify data").with_status(1).logged("unfinished write");
    let dumped = site.run("channel dump data").with_status(1).stdout;
    let ended = drain(&site).with_status(1).logged("cut 5000 bytes");
    assert_output(&site, &dumped);
    let lost = 80_000 - dumped.lines().count();
    verified.logged(&format!("{lost} events are lost"));
    ended.logged(&format!("{lost} events are lost"));
    assert!((1..=1 << 20).contains(&(input.len() - dumped.len())));
    let gap = input.lines().zip(dumped.lines()).position(|(a, b)| a != b).unwrap();
    assert_output(&site, &(lines(0..gap) + &lines(gap + lost..80_000)));
    let kept = files_in(&site.path("data"));
    assert_eq!(kept.iter().filter(|path| path.to_string_lossy().ends_with(".damaged")).count(), 2);
    drain(&site).succeeded().never_logged("lost");
}

#[test]
fn a_flipped_byte_in_a_header_costs_only_its_frame() {
    let site = file_site("");
    queue(&site, &lines(0..30_000));
    edit(&segments(&site, "data")[0], |bytes| bytes[4] ^= 2);
    drain(&site).with_status(1).logged("events are lost");
    let delivered = site.lines().len();
    assert!(delivered > 20_000);
    assert_output(&site, &lines(30_000 - delivered..30_000));
}

#[test]
fn a_flipped_byte_in_each_checkpoint_costs_nothing() {
    let site = file_site("");
    site.write("in", lines(0..100));
    drain(&site).succeeded();
    queue(&site, &lines(100..200));
    for name in ["takes.0", "takes.1", "marks.0", "marks.1"] {
        edit(&site.path("data").join(name), |bytes| bytes[33] ^= 1);
    }
    drain(&site).succeeded().never_logged("lost");
    assert_output(&site, &lines(0..200));
}

#[test]
fn a_deleted_file_is_reported_and_the_rest_delivered() {
    let site = file_site("");
    queue(&site, &lines(0..10));
    queue(&site, &lines(10..30));
    fs::remove_file(&segments(&site, "data")[0]).unwrap();
    drain(&site).with_status(1).logged("10 events are lost");
    assert_output(&site, &lines(10..30));
}
