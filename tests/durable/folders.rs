//! `dataDirs` that change while there is a backlog.

use std::fs;

use crate::{assert_output, drain, file_site, lines, queue, segments, site};

#[test]
fn a_backlog_in_the_state_folder_is_delivered_before_that_of_new_data_dirs() {
    for before in ["type = memory", "type = file\nminimumRequiredSpace = 0"] {
        let site = site(before);
        queue(&site, &lines(0..20_000));
        let site = site.and(
            "a.channels.c.type = file\na.channels.c.dataDirs = data\n\
             a.channels.c.capacity = 10\na.channels.c.minimumRequiredSpace = 0",
        );
        site.write("in", lines(20_000..20_005));
        drain(&site).succeeded().logged("delivers 20000 events");
        assert_output(&site, &lines(0..20_005));
        assert!(segments(&site, "kept").is_empty());
    }
}

#[test]
fn a_folder_may_be_added_at_any_time_but_not_go_missing_with_events() {
    let site = file_site("maxFileSize = 100kB");
    queue(&site, &lines(0..10_000));
    let site = site.and("a.channels.c.dataDirs = data, more");
    queue(&site, &lines(10_000..20_000));
    for folder in ["data", "more"] {
        fs::rename(site.path(folder), site.path("unmounted")).unwrap();
        drain(&site).with_status(1).logged("lie in 2 folders");
        fs::rename(site.path("unmounted"), site.path(folder)).unwrap();
    }
    site.run("channel verify more").with_status(1).logged("lie in 2 folders");
    drain(&site).succeeded();
    assert_output(&site, &lines(0..20_000));

    let site = site.and("a.channels.c.dataDirs = data");
    queue(&site, &lines(20_000..20_010));
    drain(&site).succeeded();
    assert_output(&site, &lines(0..20_010));
}
