//! Keys and certificates as `keytool` and `openssl` make them.

use crate::Program::{self, Flume, Flumix};
use crate::reserve_port;
use crate::support::{Site, prefixed};
use crate::tiers::{Link, Tiers};

/// The password of `unicode.jks`, escaped so that Flume reads it too.
const UNICODE_PASSWORD: &str = r"p\u00e4ss-\u65e5\u672c";

/// Makes the stores, and gives their folder. What `ca` or `impostor` issues is in NAME.pem and
/// NAME.p12.
fn make_stores() -> Site {
    let site = Site::new("");
    let script = r#"set -e
        generate() {
            keytool -J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC -genkeypair -dname CN=localhost \
                -storepass changeit -keypass changeit -keystore "$@"
        }
        generate ec.p12 -keyalg EC
        generate p521.jks -storetype JKS -keyalg EC -groupname secp521r1
        generate ed25519.p12 -keyalg Ed25519
        generate dsa.p12 -keyalg DSA
        generate weak.jks -storetype JKS -keyalg RSA -keysize 1024
        keytool -genkeypair -dname CN=localhost -keystore unicode.jks -storetype JKS -keyalg RSA \
            -storepass päss-日本 -keypass päss-日本

        key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        for name in ca impostor; do
            openssl req -x509 $key -subj /CN=authority -keyout $name.key -out $name.crt
        done
        issue() {
            name=$1 issuer=$2; shift 2
            openssl req -new $key -subj /CN=localhost -keyout $name.key |
                openssl x509 -req -CA $issuer.crt -CAkey $issuer.key -out $name.crt "$@"
        }
        issue v1 ca
        openssl x509 -in v1.crt -text | grep 'Version: 1'
        issue forged impostor
        issue expired ca -days -1
        echo basicConstraints=CA:TRUE > extensions
        issue marked ca -extfile extensions
        issue sha1 ca -sha1
        for name in v1 forged expired marked sha1; do
            cat $name.key $name.crt > $name.pem
            openssl pkcs12 -export -in $name.pem -out $name.p12 -passout pass:changeit
        done
        keytool -importcert -noprompt -file ca.crt -keystore ca.jks -storepass changeit"#;
    let mut shell = site.program("sh");
    site.spawn(shell.args(["-c", script]).env("LC_ALL", "C.UTF-8")).wait().succeeded();
    site
}

/// The settings of a `keystore` or a `truststore`.
fn store(stores: &Site, key: &str, name: &str) -> String {
    let password = if name == "unicode.jks" { UNICODE_PASSWORD } else { "changeit" };
    format!("{key} = {}\n{key}-password = {password}\n", stores.path(name).display())
}

fn stores_serve(sender: Program) {
    let stores = make_stores();
    let link = |name, keystore: &str, truststore: &str, more: &str| {
        let shared = format!("type = avro\nssl = true\n{more}");
        let sink = store(&stores, "truststore", truststore) + "verify-hostname = false";
        Link::new(name, &shared, &sink, &store(&stores, "keystore", keystore))
    };
    let tls_1_2 = "exclude-protocols = TLSv1.3";
    let links = vec![
        link("ec", "ec.p12", "ec.p12", ""),
        link("ed25519", "ed25519.p12", "ed25519.p12", ""),
        link("p521", "p521.jks", "p521.jks", ""),
        link("unicode", "unicode.jks", "unicode.jks", tls_1_2),
        link("v1", "v1.p12", "ca.jks", ""),
        link("v1-tls12", "v1.p12", "ca.jks", tls_1_2),
        link("marked", "marked.p12", "marked.p12", ""),
        link("trust-all", "forged.p12", "ca.jks", "trust-all-certs = true"),
    ];
    let mut tiers = Tiers::new(sender, links, "");
    tiers.start();
    tiers.log(200);
    tiers.assert_delivered(0);
}

#[test]
#[ignore = "needs Flume"]
fn a_sink_takes_the_certificates_that_flume_serves() {
    stores_serve(Flumix);
}

#[test]
#[ignore = "needs Flume"]
fn a_source_serves_the_stores_that_flume_does() {
    stores_serve(Flume);
}

/// Runs `check --live` on an `avro` sink with `settings`, and gives what it printed if it failed.
fn probe(port: u16, settings: &str) -> Result<(), String> {
    let sink = format!("type = avro\nhostname = localhost\nport = {port}\nchannel = c\nssl = true");
    let sink = prefixed("a.sinks.up.", &format!("{sink}\nverify-hostname = false\n{settings}"));
    let site = Site::with_source("type = seq").and("a.sinks = up").and(&sink);
    let ended = site.run("check -f agent.conf --live");
    if ended.status.success() { Ok(()) } else { Err(ended.stdout + &ended.log) }
}

#[test]
#[ignore = "needs Flume"]
fn a_certificate_is_taken_or_refused_with_its_cause() {
    let stores = make_stores();
    let key = |name| store(&stores, "keystore", name);
    let trust = |name| store(&stores, "truststore", name);
    let serve = |program: Program, port: u16, settings: &str| {
        let source =
            format!("type = avro\nbind = 127.0.0.1\nport = {port}\nssl = true\n{settings}");
        let site = Site::with_source(&source);
        let agent = program.start(&site);
        program.wait_for_source(&agent, "r");
        (agent, site)
    };
    let assert_outcome = |outcome: Result<(), String>, cause: Option<&str>| match cause {
        Some(cause) => assert!(outcome.as_ref().is_err_and(|it| it.contains(cause)), "{outcome:?}"),
        None => outcome.unwrap(),
    };
    let port = reserve_port();
    let trust_all = "trust-all-certs = true\n";

    let weak = "an RSA key of 1024 bits, which is too weak";
    let no_password = format!("truststore = {}", stores.path("p521.jks").display());
    for (program, served, sink, cause) in [
        (Flume, "weak.jks", trust_all.to_owned(), Some(weak)),
        (Flumix, "p521.jks", no_password, None),
        (Flumix, "v1.pem", trust("ca.crt") + "verify-hostname = true", Some("`verify-hostname")),
        (Flumix, "v1.pem", trust("p521.jks"), Some("add its issuer")),
        (Flumix, "forged.pem", trust("ca.crt"), Some("BadSignature")),
        (Flumix, "sha1.pem", trust("ca.crt"), Some("SHA-1")),
        (Flumix, "sha1.pem", trust("sha1.crt"), None),
        (Flumix, "expired.pem", trust("ca.crt"), Some("Expired")),
        (Flumix, "marked.pem", trust("ca.crt"), Some("add the certificate itself")),
    ] {
        let _server = serve(program, port, &key(served));
        assert_outcome(probe(port, &sink), cause);
    }

    for (shown, trusted, cause) in [
        ("ec.p12", "ec.p12", None),
        ("marked.pem", "marked.crt", None),
        ("v1.pem", "ca.crt", None),
        ("forged.pem", "ca.crt", Some("BadSignature")),
        ("p521.jks", "ec.p12", Some("invalid peer certificate")),
    ] {
        let source = key("ec.p12") + &trust(trusted) + "client-auth = true";
        let (agent, _site) = serve(Flumix, port, &source);
        let outcome = probe(port, &(key(shown) + trust_all));
        match cause {
            Some(cause) => agent.wait_for_log(cause),
            None => outcome.unwrap(),
        }
    }

    assert_outcome(probe(port, &key("weak.jks")), Some(weak));
    assert_outcome(probe(port, &key("dsa.p12")), Some("a DSA key, which is too weak"));
    let other_key = format!("keystore-key = {}", stores.path("ca.key").display());
    assert_outcome(probe(port, &(key("v1.crt") + &other_key)), Some("not that of the certificate"));
}
