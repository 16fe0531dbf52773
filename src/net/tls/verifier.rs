//! Checks a peer's certificate as rustls does, and also takes two kinds that Java takes: any that is
//! itself in the truststore, and one of X.509 version 1 whose issuer is.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, VerifierBuilderError, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, PeerMisbehaved,
    RootCertStore, SignatureScheme,
};

use super::certificate::Certificate;

/// The certificates of a truststore, and the algorithms that signatures may use.
#[derive(Debug)]
pub(super) struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub(super) fn new(
        certificates: Vec<CertificateDer<'static>>,
        provider: &CryptoProvider,
    ) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let algorithms = provider.signature_verification_algorithms;
        Self { certificates, roots: roots.into(), algorithms }
    }

    /// Checks `leaf`, and leaves it to `verify_chain` unless it is one of Java's two kinds.
    fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        now: UnixTime,
        verify_chain: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let parsed = Certificate::parse(leaf)?;
        if self.certificates.iter().any(|trusted| trusted == leaf) {
            Ok(())
        } else if parsed.is_version_1() {
            parsed.verify_issued_by(&self.certificates, now, self.algorithms.all)
        } else {
            verify_chain()
        }
    }
}

/// The methods that check a handshake's signature, which are the same in both of rustls's traits.
macro_rules! signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let mut schemes = self.trust.algorithms.mapping.iter();
            let (_, algorithms) = schemes
                .find(|(scheme, _)| *scheme == signed.scheme)
                .ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
            Certificate::parse(leaf)?.verify_signature(message, signed.signature(), algorithms)?;
            Ok(HandshakeSignatureValid::assertion())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = Certificate::parse(leaf)?.key()?;
            let algorithms = &self.trust.algorithms;
            crypto::verify_tls13_signature_with_raw_key(message, &key, signed, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.trust.algorithms.supported_schemes()
        }
    };
}

/// A client's check of its server.
#[derive(Debug)]
pub(super) struct ServerVerifier {
    pub(super) trust: Trust,
    pub(super) trusts_all: bool,
    pub(super) checks_name: bool,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.trusts_all {
            return Ok(ServerCertVerified::assertion());
        }
        let Trust { roots, algorithms, .. } = &self.trust;
        self.trust.verify(leaf, now, || {
            let parsed = ParsedCertificate::try_from(leaf)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms.all)
        })?;
        if self.checks_name {
            // Host names are in an extension, so a certificate of version 1 has none.
            let parsed = ParsedCertificate::try_from(leaf);
            verify_server_name(&parsed.or(Err(CertificateError::NotValidForName))?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_methods!();
}

/// A server's check of its clients.
#[derive(Debug)]
pub(super) struct ClientVerifier {
    trust: Trust,
    standard: Arc<dyn ClientCertVerifier>,
}

impl ClientVerifier {
    pub(super) fn new(
        trust: Trust,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, VerifierBuilderError> {
        let standard = WebPkiClientVerifier::builder_with_provider(trust.roots.clone(), provider);
        Ok(Self { trust, standard: standard.build()? })
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.standard.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let verify_chain = || self.standard.verify_client_cert(leaf, chain, now).map(drop);
        self.trust.verify(leaf, now, verify_chain).map(|()| ClientCertVerified::assertion())
    }

    signature_methods!();
}
