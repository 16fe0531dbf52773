//! The mock cluster speaks no TLS, so these tests go as far as the handshake.

use std::net::TcpListener;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection};

use crate::cluster::SPAWNING;
use crate::support::prefixed;
use crate::{CAT, sink_site};

const STORES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tls");

/// Whether a sink with these keys and a server that demands a certificate accept each other.
fn shakes_hands(keys: &str) -> bool {
    let _turn = SPAWNING.read();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let certificate = |name| CertificateDer::from_pem_file(format!("{STORES}/{name}")).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca.pem")).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let key = PrivateKeyDer::from_pem_file(format!("{STORES}/localhost.key")).unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(vec![certificate("localhost.pem")], key);

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let servers = format!("localhost:{}", listener.local_addr().unwrap().port());
    let keys = format!("security.protocol = SSL\nbroker.address.family = v4\n{keys}");
    let site = sink_site(&servers, CAT, &prefixed("kafka.producer.", &keys));
    site.write("in", "line\n");
    let _agent = site.start();
    listener.set_nonblocking(true).unwrap();
    let mut socket = None;
    crate::support::wait_until("the sink connects", || {
        socket = listener.accept().ok();
        socket.is_some()
    });
    let mut connection = ServerConnection::new(Arc::new(config.unwrap())).unwrap();
    connection.complete_io(&mut socket.unwrap().0).is_ok()
}

fn store(role: &str, file: &str) -> String {
    format!("ssl.{role}.location = {STORES}/{file}\nssl.{role}.password = changeit\n")
}

#[test]
fn javas_stores_serve_both_sides_of_a_handshake() {
    for kind in ["jks", "p12"] {
        let trust = store("truststore", &format!("ca.{kind}"));
        assert!(
            shakes_hands(&(trust + &store("keystore", &format!("localhost.{kind}")))),
            "{kind}"
        );
    }
}

#[test]
fn a_broker_that_is_not_trusted_is_refused() {
    assert!(!shakes_hands(&store("keystore", "localhost.jks")));
}
