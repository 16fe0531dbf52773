//! One-off clients: Java's HTTP client towards flumix, and flumix's own towards Flume.

use std::fs;

use crate::Program::{self, Flume, Flumix};
use crate::support::{Running, Site, prefixed};
use crate::{SMALL_JVM, append, assert_in_order, numbers_in, reserve_port};

/// Starts an agent whose source is of `type_name`, and gives its port.
fn collector(program: Program, type_name: &str, config: &str) -> (Site, Running, u16) {
    let port = reserve_port();
    let site = Site::with_source(&format!("type = {type_name}\nbind = 127.0.0.1\nport = {port}"))
        .and("a.sinks.k.sink.rollInterval = 0\na.channels.c.capacity = 100000")
        .and(config);
    fs::create_dir(site.path("out")).unwrap();
    let agent = program.start(&site);
    program.wait_for_source(&agent, "r");
    (site, agent, port)
}

#[test]
#[ignore = "needs Java"]
fn javas_http_client_loses_no_post() {
    let (site, agent, port) = collector(Flumix, "http", "");
    site.write("Post.java", include_str!("Post.java"));
    let compile = ["-Xlint:all", "-Werror", "Post.java"];
    site.spawn(site.program("javac").args(compile)).wait().succeeded();
    let post = ["Post", &format!("http://127.0.0.1:{port}/"), "2000"];
    site.spawn(site.program("java").args(SMALL_JVM).args(post)).wait().succeeded();
    Flumix.stop(agent);
    assert_in_order("the posts", &numbers_in(&site, "out"), 2000, 0);
}

/// Flume drops a call that is over an optional channel's `transactionCapacity` and answers OK, so
/// calls must not grow by themselves.
#[test]
#[ignore = "needs Flume"]
fn avro_client_fills_even_an_optional_channel_once_and_in_order() {
    let config = "a.channels = c large\na.sources.r.channels = large c
        a.sources.r.selector.optional = c
        a.channels.large.type = memory
        a.channels.large.capacity = 100000\na.channels.large.transactionCapacity = 10000";
    let (site, _flume, port) = collector(Flume, "avro", config);
    append(&site, "in", 0..20_000);
    site.run(&format!("avro-client -H 127.0.0.1 -p {port} -F in")).succeeded();
    site.wait_for_lines(20_000);
    assert_in_order("the file", &numbers_in(&site, "out"), 20_000, 0);
}

#[test]
#[ignore = "needs Flume"]
fn the_http_sink_fits_its_requests_to_flume() {
    let (site, _flume, port) = collector(Flume, "http", "");
    let sink = format!("type = http\nendpoint = http://127.0.0.1:{port}/\nformat = json");
    let sender = Site::with_source("type = exec\ncommand = cat in")
        .and(&prefixed("a.sinks.up.", &format!("{sink}\nchannel = c")))
        .and("a.sinks = up");
    append(&sender, "in", 0..5000);
    sender.run("agent -f agent.conf --exit-when-done --stop-timeout 50").succeeded();
    site.wait_for_lines(5000);
    assert_in_order("the posts", &numbers_in(&site, "out"), 5000, 0);
}

#[test]
#[ignore = "needs Flume"]
fn header_and_text_orders_headers_as_flume_does() {
    let [ours, flumes] = [Flumix, Flume].map(|program| {
        let (site, _agent, port) =
            collector(program, "avro", "a.sinks.k.sink.serializer = header_and_text");
        site.write("in", "body\n");
        // `j` and `r` share a slot in a small `HashMap`, and not in one of the default size.
        let header_sets =
            ["z b q a", "a c j r", "host file", "timestamp host Severity Facility priority"];
        for names in header_sets {
            site.write(
                "headers",
                String::from_iter(names.split(' ').map(|it| format!("{it}=1\n"))),
            );
            site.run(&format!("avro-client -H 127.0.0.1 -p {port} -F in -R headers")).succeeded();
        }
        site.wait_for_lines(header_sets.len());
        site.lines()
    });
    assert_eq!(ours, flumes);
}
