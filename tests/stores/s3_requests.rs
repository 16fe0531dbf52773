//! What is sent to S3, as seen by a stand-in that can be slow or lack a feature.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::servers::with_hadoop;
use crate::support::{Site, wait_until};
use crate::{lines, run_again, site};

/// Enough for two parts.
const LARGE: usize = 110_000;
const KEYS: [(&str, &str); 2] = [("fs.s3a.access.key", "XMLKEY"), ("fs.s3a.secret.key", "secret")];

/// Gives the status for the head of a request, or `None` for that of a healthy server.
type Behaviour = fn(&str) -> Option<&'static str>;

struct Server {
    port: String,
    /// The head of each request, in lower case.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start(behaviour: Behaviour) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port().to_string();
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let seen = seen.clone();
                thread::spawn(move || answer(stream, &seen, behaviour));
            }
        });
        Self { port, requests }
    }

    fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    fn site(&self, events: usize, properties: &[(&str, &str)]) -> Site {
        let site = site("hdfs.path = s3a://logs/day");
        site.write("in", lines(0..events));
        with_hadoop(site, &[&[("fs.s3a.endpoint", &*self.endpoint())], properties].concat())
    }

    fn requests_with(&self, text: &str) -> Vec<String> {
        self.requests.lock().iter().filter(|head| head.contains(text)).cloned().collect()
    }
}

fn answer(stream: TcpStream, seen: &Mutex<Vec<String>>, behaviour: Behaviour) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let head = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = String::from_iter(head.map(|line| line.to_lowercase() + "\n"));
    seen.lock().push(head.clone());
    let healthy = if head.starts_with("head") { "404 Not Found" } else { "200 OK" };
    let status = behaviour(&head).unwrap_or(healthy);
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    io::copy(&mut (&mut stream).take(length.unwrap_or(0)), &mut io::sink())?;
    let body = match head.starts_with("post") {
        true => "<Result><UploadId>one</UploadId><ETag>1</ETag></Result>",
        false => "",
    };
    write!(stream.get_mut(), "HTTP/1.1 {status}\r\netag: 1\r\nconnection: close\r\n\r\n{body}")
}

/// Runs the agent to its end, with other keys and a token in its environment.
fn run_with_environment(site: &Site) {
    let mut command = site.command("agent -f agent.conf --exit-when-done");
    command.env("AWS_ACCESS_KEY_ID", "ENVKEY").env("AWS_SECRET_ACCESS_KEY", "other");
    command.env("AWS_SESSION_TOKEN", "ENVTOKEN").env_remove("NO_PROXY").env_remove("no_proxy");
    site.spawn(&mut command).wait().succeeded();
}

#[test]
fn encryption_acl_and_storage_class_reach_small_and_large_objects() {
    let options = [
        ("fs.s3a.encryption.algorithm", "AES256"),
        ("fs.s3a.bucket.logs.server-side-encryption-algorithm", "SSE-KMS"),
        ("fs.s3a.encryption.key", "chosen"),
        ("fs.s3a.acl.default", "BucketOwnerFullControl"),
        ("fs.s3a.create.storage.class", "intelligent_tiering"),
    ];
    for (events, creation) in [(10, "put "), (LARGE, "?uploads")] {
        let server = Server::start(|_| None);
        run_with_environment(&server.site(events, &[&KEYS[..], &options].concat()));
        let head = server.requests_with(creation).remove(0);
        for header in [
            "x-amz-server-side-encryption: aws:kms\n",
            "x-amz-server-side-encryption-aws-kms-key-id: chosen\n",
            "x-amz-storage-class: intelligent_tiering\n",
            "x-amz-acl: bucket-owner-full-control\n",
            ";x-amz-acl;",
        ] {
            assert!(head.contains(header), "{header} is not in {head}");
        }
        assert_eq!(server.requests_with("x-amz-acl").len(), 1);
    }
}

#[test]
fn keys_from_the_xml_go_without_the_token_of_the_environment() {
    let old = [("fs.s3n.awsAccessKeyId", "XMLKEY"), ("fs.s3n.awsSecretAccessKey", "secret")];
    for (keys, key, tokens) in [(&KEYS[..], "xmlkey", 0), (&old, "xmlkey", 0), (&[], "envkey", 1)] {
        let server = Server::start(|_| None);
        run_with_environment(&server.site(10, keys));
        assert_eq!(server.requests_with(&format!("credential={key}/")).len(), 1);
        assert_eq!(server.requests_with("envtoken").len(), tokens);
    }
}

#[test]
fn a_proxy_carries_requests_with_the_bucket_in_the_host() {
    let (proxy, server) = (Server::start(|_| None), Server::start(|_| None));
    let endpoint = format!("http://localhost:{}", server.port);
    let options = [
        ("fs.s3a.endpoint", endpoint.as_str()),
        ("fs.s3a.path.style.access", "false"),
        ("fs.s3a.proxy.host", "127.0.0.1"),
        ("fs.s3a.proxy.port", &proxy.port),
        ("fs.s3a.proxy.username", "user"),
        ("fs.s3a.proxy.password", "p@ss"),
    ];
    run_with_environment(&server.site(10, &[&KEYS[..], &options].concat()));
    let head = proxy.requests_with("put ").remove(0);
    assert!(head.starts_with(&format!("put http://logs.localhost:{}/day/", server.port)), "{head}");
    assert!(head.contains(&"proxy-authorization: Basic dXNlcjpwQHNz".to_lowercase()), "{head}");
}

#[test]
fn an_option_that_cannot_be_honoured_is_refused_by_name() {
    let server = Server::start(|_| None);
    for (name, value) in [
        ("fs.s3a.assumed.role.arn", "arn:aws:iam::1:role/logs"),
        (
            "fs.s3a.aws.credentials.provider",
            "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider",
        ),
        ("fs.s3a.encryption.algorithm", "CSE-KMS"),
        ("fs.s3a.encryption.key", "with no algorithm"),
        ("fs.s3a.security.credential.provider.path", "jceks://file/keys"),
    ] {
        server.site(10, &[KEYS[0], KEYS[1], (name, value)]).start().wait_for_log(name);
    }
    assert!(server.requests_with("").is_empty());
}

#[test]
fn a_server_without_conditional_puts_is_asked_first_whether_the_key_is_free() {
    let server =
        Server::start(|head| head.contains("if-none-match").then_some("501 Not Implemented"));
    server.site(10, &KEYS).run_to_end().succeeded();
    let [.., asked, put] = &server.requests_with("")[..] else { panic!("too few requests") };
    assert!(
        asked.starts_with("head ") && put.starts_with("put ") && !put.contains("if-none-match")
    );
}

#[test]
fn a_part_may_take_longer_than_the_call_timeout() {
    let server = Server::start(|head| {
        thread::sleep(Duration::from_secs(if head.contains("partnumber=1") { 4 } else { 0 }));
        None
    });
    let site = server.site(LARGE, &KEYS).and("a.sinks.k.hdfs.callTimeout = 3s");
    site.run_to_end().succeeded();
    assert_eq!(server.requests_with("partnumber=1").len(), 1);
}

#[test]
fn the_start_after_a_kill_aborts_the_upload_that_was_under_way() {
    static IS_STUCK: Mutex<bool> = Mutex::new(true);
    let server = Server::start(|head| {
        if head.contains("partnumber=1") {
            wait_until("the agent is killed", || !*IS_STUCK.lock());
        }
        None
    });
    let site = server.site(LARGE, &KEYS);
    let agent = site.spawn(&mut site.command("agent -f agent.conf --exit-when-done"));
    wait_until("a part is under way", || !server.requests_with("partnumber=1").is_empty());
    agent.kill();
    *IS_STUCK.lock() = false;
    run_again(&site);
    let requests = server.requests_with("uploadid=one");
    assert!(requests[1].starts_with("delete "), "{requests:#?}");
    assert_eq!(server.requests_with("partnumber=2").len(), 1);
}
