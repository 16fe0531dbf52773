//! Staged files at the end of an agent, with a stand-in for S3 that is slow or away.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::servers::with_hadoop;
use crate::support::{Site, wait_until};
use crate::{lines, site};

/// The body of each upload, by its request line.
type Uploads = BTreeMap<String, String>;

/// A site whose server takes this many uploads and then goes away.
pub(crate) fn site_with_server(uploads: usize, before_answer: fn()) -> (Site, JoinHandle<Uploads>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let take_put = move |stream: io::Result<TcpStream>| {
        let mut stream = BufReader::new(stream.unwrap());
        let head = (&mut stream).lines().map(Result::unwrap).take_while(|it| !it.is_empty());
        let (head, mut body) = (Vec::from_iter(head), String::new());
        let length = head.iter().find_map(|it| it.strip_prefix("content-length: ")).unwrap();
        (&mut stream).take(length.parse().unwrap()).read_to_string(&mut body).unwrap();
        before_answer();
        let answer = b"HTTP/1.1 200 OK\r\netag: 1\r\nconnection: close\r\n\r\n";
        stream.get_mut().write_all(answer).unwrap();
        (head[0].clone(), body)
    };
    let server =
        std::thread::spawn(move || listener.incoming().take(uploads).map(take_put).collect());
    let site = site("hdfs.path = s3a://KEYID:secret@logs/day");
    (with_hadoop(site, &[("fs.s3a.endpoint", &endpoint)]), server)
}

#[test]
fn a_run_to_the_end_and_a_drain_outlast_an_upload_that_a_stop_would_not() {
    for drains in [false, true] {
        let (site, server) = site_with_server(1, || std::thread::sleep(Duration::from_secs(3)));
        site.write("in", lines(0..10));
        let ending = if drains { "" } else { "--exit-when-done" };
        let command = format!("agent -f agent.conf --stop-timeout 2s {ending}");
        let agent = site.spawn(&mut site.command(&command));
        if drains {
            agent.wait_for_log("the command ended");
            site.drain().wait().succeeded();
        }
        agent.wait().succeeded().logged("stopped: 10 events delivered\n").never_logged("ERROR");
        assert!(server.join().unwrap().into_values().eq([lines(0..10)]));
    }
}

#[test]
fn a_drain_that_is_cut_short_says_what_is_still_staged() {
    let (site, _) = site_with_server(0, || ());
    site.write("in", lines(0..10));
    let agent = site.start();
    agent.wait_for_log("the command ended");
    let drain = site.drain();
    wait_until("the drain names the fault", || drain.log().contains("cannot upload"));
    agent.stop().succeeded().logged("holds 1 staged file(s)");
    drain.wait().with_status(1).logged("holds 1 staged file(s)");

    let site = site.and("a.sinks.k.hdfs.path = file:out");
    let agent = site.start();
    agent.wait_for_log("add an S3 sink called `k`");
    agent.wait_for_log("the command ended");
    site.drain().wait().with_status(1).logged("add an S3 sink called `k`");
}
