//! The `http` source and sink.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use actix_web::App;
use actix_web::test::{TestRequest, call_service, init_service};
use flumix::Event;
use flumix::source::{HttpEndpoint, HttpHandler};

use crate::support::golden;
use crate::{Collector, exchange_text, forwarder, http_request, numbers};

fn status(collector: &Collector, first_words: &str, headers: &str, body: &[u8]) -> u64 {
    exchange_text(collector.port, http_request(first_words, headers, body))[9..12].parse().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn json_is_read_as_flume_does() {
    for row in golden::table("http-json") {
        let collector =
            Collector::new("type = http\nhandler = org.apache.flume.source.http.JSONHandler");
        let text = |field: &str| row[field].as_str().unwrap_or_default();
        let headers =
            row["content_type"].as_str().map(|media| format!("Content-Type: {media}\r\n"));
        let first_words = format!("{} {}", text("method"), text("path"));
        let expected = match text("name") {
            "empty-request" | "null-element" | "trailing-comma" => (400, vec![]),
            "duplicate-header" => (200, vec![Event::new("x").with_header("a", "2")]),
            "utf8-form-type" | "utf8-no-type" | "utf16" => {
                (200, vec![Event::new("héllo 日本").with_header("k", "é")])
            }
            "latin1-charset" => (200, vec![Event::new("a")]),
            "channel-full" => (200, (0..6).map(|number| Event::new(number.to_string())).collect()),
            _ => (row["status"].as_u64().unwrap(), golden::events(&row["events"])),
        };
        let body = golden::bytes(&row, "request").unwrap();
        let status = status(&collector, &first_words, &headers.unwrap_or_default(), &body);
        assert_eq!((status, collector.stop()), expected, "{}", row["name"]);
    }
}

#[test]
fn lenient_json_is_read_and_broken_json_is_not() {
    let collector = Collector::new("type = http");
    let lenient = "# first\n[{body = 'it\\'s \"a\"\r\n// b'; headers => {n: 1.50, t: TRUE, no: null}}] // end";
    assert_eq!(status(&collector, "POST /", "", lenient.as_bytes()), 200);
    for broken in ["[{body: 'a}]", "[{body: two words}]", "[{body: a}] /*", "[{body: a}", "text"] {
        assert_eq!(status(&collector, "POST /", "", broken.as_bytes()), 400, "{broken}");
    }
    let expected = Event::new("it's \"a\"\r\n// b").with_header("n", "1.50");
    assert_eq!(collector.stop(), [expected.with_header("t", "true")]);
}

#[test]
fn numbers_stay_as_they_were_written() {
    let collector = Collector::new("type = http");
    let written = ["7", "-7", "-0", "1.50", "1e999", "123456789012345678901234567890", "true"];
    for value in written {
        let json = format!(r#"[{{"body":{value},"headers":{{"n":{value}}}}}]"#);
        assert_eq!(status(&collector, "POST /", "", json.as_bytes()), 200, "{value}");
    }
    let broken = http_request("POST /", "", br#"[{"body":1.5},{"body":[]}]"#);
    assert!(exchange_text(collector.port, broken).contains("the text of a body"));
    assert_eq!(collector.stop(), written.map(|value| Event::new(value).with_header("n", value)));
}

#[test]
fn a_sink_that_could_never_connect_stops_the_start() {
    for (settings, key) in [
        ("endpoint = http://127.0.0.1:99999/", "endpoint"),
        ("endpoint = http://127.0.0.1:9/\nrequestTimeout = 0", "cannot be 0"),
    ] {
        forwarder("seq 1", &format!("type = http\n{settings}")).check().with_status(1).logged(key);
    }
}

#[test]
fn a_blob_takes_its_headers_from_the_url() {
    let collector = Collector::new(
        "type = http\nhandler = org.apache.flume.source.http.BLOBHandler
        handler.mandatoryParameters = app\nhandler.maxBlobLength = 5",
    );
    let typed = "Content-Type: image/png\r\n";
    assert_eq!(status(&collector, "POST /?other=1", typed, b"a"), 400);
    assert_eq!(status(&collector, "POST /?app=a", typed, b"123456"), 413);
    assert_eq!(status(&collector, "POST /?app=a%20b", typed, b"\xff\n\x00"), 200);
    let expected = Event::new(&b"\xff\n\x00"[..]).with_header("app", "a b");
    assert_eq!(collector.stop(), [expected.with_header("Content-Type", "image/png")]);
}

#[test]
fn a_refused_request_stores_nothing() {
    let collector = Collector::new("type = http\nbearerToken = s3cret");
    let ndjson = "Authorization: Bearer s3cret\r\nContent-Type: application/x-ndjson\r\n";
    let zipped = &format!("{ndjson}Content-Encoding: gzip\r\n");
    let deep = format!("{}{}", "[".repeat(129), "]".repeat(129));
    for (headers, body, expected) in [
        ("", b"[{}]".to_vec(), 401),
        ("Authorization: Bearer s3cre\r\n", b"[{}]".to_vec(), 401),
        (ndjson, b"1\n{".to_vec(), 400),
        (ndjson, deep.into_bytes(), 400),
        (zipped, b"not gzip".to_vec(), 400),
        (zipped, gzip(&[b' '; 1 << 20]).repeat(33), 413),
        (zipped, gzip(b"1\r\n\n2"), 200),
    ] {
        assert_eq!(status(&collector, "POST /", headers, &body), expected);
    }
    let huge = format!(
        "POST / HTTP/1.1\r\nHost: localhost\r\n{ndjson}Content-Length: 99999999999\r\n\r\n"
    );
    assert!(exchange_text(collector.port, huge).starts_with("HTTP/1.1 413"));
    assert_eq!(collector.stop_for_bodies(), numbers(2));
}

#[actix::test]
async fn the_endpoint_mounts_in_an_application() {
    let collector = Collector::new("type = netcatudp");
    let scope =
        HttpEndpoint::new(HttpHandler::Lines).scope("/logs", collector.agent.sender("r").unwrap());
    let app = init_service(App::new().service(scope)).await;
    for (path, status) in [("/logs", 200), ("/other", 404)] {
        let request = TestRequest::post().uri(path).set_payload("1\n2\n").to_request();
        assert_eq!(call_service(&app, request).await.status().as_u16(), status);
    }
    assert_eq!(collector.stop_for_bodies(), numbers(2));
}

#[test]
fn the_sink_sets_aside_only_the_event_to_blame() {
    let collector = Collector::new("type = http\nhandler = ndjson\nbearerToken = s3cret");
    let sink = format!(
        "type = http\nendpoint = http://127.0.0.1:{}\nbatchSize = 10\nbearerToken = s3cret",
        collector.port
    );
    let site = forwarder("cat in", &sink);
    site.write("in", "1\n2\n{\n3\n");
    site.run_to_end().logged("set 1 event(s) aside").logged("400").never_logged("s3cret");
    assert_eq!(collector.stop_for_bodies(), numbers(3));
}

#[test]
fn the_sink_writes_what_the_source_reads() {
    let collector = Collector::new("type = http");
    let sink = format!(
        "type = http\nendpoint = http://127.0.0.1:{}\nbatchSize = 100\nformat = json",
        collector.port
    );
    forwarder("seq 1000", &sink).and("a.sources.r.runHeader = run").run_to_end().succeeded();
    let expected = numbers(1000).into_iter().map(|body| Event::new(body).with_header("run", "1"));
    assert_eq!(collector.stop(), Vec::from_iter(expected));
}

#[test]
fn the_sink_posts_an_empty_body() {
    let collector = Collector::new("type = http\nhandler = blob");
    let sink = format!("type = http\nendpoint = http://127.0.0.1:{}", collector.port);
    let site = forwarder("cat in", &sink);
    site.write("in", "1\n\n2\n");
    site.run_to_end().succeeded();
    assert_eq!(collector.stop_for_bodies(), ["1", "", "2"]);
}

#[test]
fn the_sink_tries_again_until_a_2xx() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = forwarder(
        "seq 2",
        &format!("type = http\nendpoint = http://{}/in?a=b", server.local_addr().unwrap()),
    );
    let agent = site.start();
    for (status, expected) in [(404, b"1"), (503, b"1"), (204, b"1"), (200, b"2")] {
        let (mut stream, mut head, mut body) =
            (BufReader::new(server.accept().unwrap().0), String::new(), [0]);
        while stream.read_line(&mut head).unwrap() > 2 {}
        stream.read_exact(&mut body).unwrap();
        assert!(head.starts_with("POST /in?a=b HTTP/1.1") && body == *expected, "{head}");
        write!(
            stream.get_mut(),
            "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
        )
        .unwrap();
    }
    agent.stop().succeeded().logged("answered 404");
}

#[test]
fn the_sink_sends_a_length_and_takes_a_2xx_with_any_headers() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("type = http\nendpoint = http://{}/", server.local_addr().unwrap());
    let site = forwarder("cat in", &endpoint);
    site.write("in", "\n1\n22\n333\n");
    let agent = site.start();
    let odd_headers =
        ["A: folded\r\n value\r\n", "A : b\r\n", "no colon\r\n", &"A: b\r\n".repeat(200)];
    for (length, headers) in odd_headers.into_iter().enumerate() {
        let mut stream = BufReader::new(server.accept().unwrap().0);
        let head = read_head(&mut stream);
        assert!(head.contains(&format!("content-length: {length}\r\n")), "{head}");
        stream.read_exact(&mut vec![0; length]).unwrap();
        let response = format!("HTTP/1.1 200 OK\r\n{headers}Connection: close\r\n\r\n");
        stream.get_mut().write_all(response.as_bytes()).unwrap();
    }
    agent.stop().succeeded().logged("4 events delivered");
}

#[test]
fn a_peer_that_hangs_up_in_the_middle_of_a_batch_gets_only_the_rest_again() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let sink =
        format!("type = http\nendpoint = http://{}/\nbatchSize = 2", server.local_addr().unwrap());
    let site = forwarder("cat in", &sink);
    site.write("in", "1\n2\n");
    let _agent = site.start();
    for (expected, status) in
        [("1\n2\n", Some(503)), ("1\n", Some(200)), ("2\n", None), ("2\n", Some(200))]
    {
        let mut stream = BufReader::new(server.accept().unwrap().0);
        let head = read_head(&mut stream);
        let mut body = vec![0; expected.len()];
        stream.read_exact(&mut body).unwrap();
        assert_eq!(body, expected.as_bytes(), "{head}");
        if let Some(status) = status {
            write!(stream.get_mut(), "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n").unwrap();
        }
    }
}

#[test]
fn a_close_after_an_offer_to_upgrade_is_announced() {
    let collector = Collector::new("type = http");
    let offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n";
    let response = exchange_text(collector.port, http_request("POST /", offer, b"[{body: 1}]"));
    assert!(
        response.starts_with("HTTP/1.1 200") && response.contains("connection: close"),
        "{response}"
    );
    assert_eq!(collector.stop_for_bodies(), numbers(1));
}

pub(crate) fn read_head(stream: &mut impl BufRead) -> String {
    let mut head = String::new();
    while stream.read_line(&mut head).unwrap() > 2 {}
    head
}
