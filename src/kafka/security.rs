//! The Java client's SASL and TLS settings.

use std::collections::BTreeMap;
use std::path::Path;

use pem::Pem;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::kerberos::Kerberos;
use super::keys::{KeyProblem, refuse};
use super::sasl::Sasl;
use crate::config::Validator;
use crate::net::{Store, global_tls_setting};

/// The TLS and SASL settings that need translating, among them Java's stores, which librdkafka
/// cannot read.
#[derive(Clone, Default)]
pub(super) struct Security {
    truststore: StoreFile,
    keystore: StoreFile,
    sasl: Sasl,
    skips_name_check: bool,
    /// Whether a key asks for TLS, or for SASL.
    wants_tls: bool,
    wants_sasl: bool,
}

#[derive(Clone, Default)]
struct StoreFile {
    location: Option<String>,
    password: String,
}

impl StoreFile {
    /// Takes what is unset from Flume's global settings for the store `name`.
    fn fall_back(&mut self, name: &str, validator: &Validator<'_>) {
        let global = |property: &str, variable: &str| {
            let variable = format!("{}_{variable}", name.to_ascii_uppercase());
            global_tls_setting(validator, &format!("javax.net.ssl.{name}{property}"), &variable)
        };
        self.location = self.location.take().or_else(|| global("", "PATH"));
        if self.password.is_empty() {
            self.password = global("Password", "PASSWORD").unwrap_or_default();
        }
    }

    fn read(&self) -> Result<Option<Store>, String> {
        self.location.as_ref().map(|path| Store::read(Path::new(path), &self.password)).transpose()
    }
}

impl Security {
    /// Gives librdkafka's settings for a key. One that needs no translation is given back as it is.
    pub(super) fn translate<'k>(
        &mut self,
        key: &'k str,
        value: &str,
    ) -> Result<Vec<(&'k str, String)>, KeyProblem> {
        self.wants_tls |= key.starts_with("ssl.") && !value.is_empty();
        self.wants_sasl |= key.starts_with("sasl.");
        let upper = value.to_ascii_uppercase();
        match key {
            _ if key.starts_with("sasl.") => {
                return Ok(Vec::from_iter(self.sasl.translate(key, value)?.map(|it| (key, it))));
            }
            "ssl.disableTLSHostnameVerification" => self.skips_name_check = upper == "TRUE",
            "ssl.keymanager.algorithm" | "ssl.trustmanager.algorithm"
                if matches!(upper.as_str(), "PKIX" | "SUNX509") => {}
            "ssl.truststore.location" => self.truststore.location = Some(value.into()),
            "ssl.truststore.password" => self.truststore.password = value.into(),
            "ssl.keystore.location" => self.keystore.location = Some(value.into()),
            "ssl.keystore.password" => self.keystore.password = value.into(),
            // A store's first bytes tell its type.
            "ssl.truststore.type" | "ssl.keystore.type"
                if matches!(upper.as_str(), "JKS" | "PKCS12" | "PEM") => {}
            "ssl.protocol" if matches!(upper.as_str(), "TLS" | "TLSV1.2" | "TLSV1.3") => {}
            // The client offers these two versions, whatever the list.
            "ssl.enabled.protocols" if upper.contains("TLSV1.2") => {}
            "ssl.cipher.suites" if upper.starts_with("TLS_") => {
                return refuse("write OpenSSL's names, as in `ECDHE-RSA-AES256-GCM-SHA384`");
            }
            "ssl.endpoint.identification.algorithm" if value.is_empty() => {
                return Ok(vec![(key, "none".into())]);
            }
            "ssl.truststore.certificates" => return Ok(vec![("ssl.ca.pem", unfold(value))]),
            "ssl.keystore.key" => return Ok(vec![("ssl.key.pem", unfold(value))]),
            "ssl.keystore.certificate.chain" => {
                return Ok(vec![("ssl.certificate.pem", unfold(value))]);
            }
            _ => return Ok(vec![(key, value.into())]),
        }
        Ok(Vec::new())
    }

    pub(super) fn kerberos(&self) -> Option<&Kerberos> {
        self.sasl.kerberos()
    }

    /// Adds what comes from outside the component's keys. Gives the settings that cannot work, or
    /// that leave a connection less safe than it looks.
    pub(super) fn complete(
        &mut self,
        native: &mut BTreeMap<String, String>,
        validator: &Validator<'_>,
    ) -> Vec<(&'static str, KeyProblem)> {
        const PROTOCOL: &str = "security.protocol";
        let protocol = native.get(PROTOCOL).map(|it| it.to_ascii_uppercase()).unwrap_or_default();
        let has_sasl = protocol.starts_with("SASL");
        let has_tls = protocol.ends_with("SSL");
        let has_any = |prefix| native.keys().any(|key| key.starts_with(prefix));
        if has_tls && !has_any("ssl.ca.") {
            self.truststore.fall_back("trustStore", validator);
        }
        if has_tls && !has_any("ssl.certificate.") {
            self.keystore.fall_back("keyStore", validator);
        }
        if self.skips_name_check {
            native.insert("ssl.endpoint.identification.algorithm".into(), "none".into());
        }
        let login = if has_sasl { self.sasl.complete(native, validator) } else { Ok(()) };
        let other_password = (native.get("ssl.key.password"))
            .is_some_and(|key| self.keystore.location.is_some() && *key != self.keystore.password);
        let checks = [
            (
                self.wants_tls && !has_tls,
                PROTOCOL,
                "`ssl.*` keys are set, so this must be `SSL` or `SASL_SSL`",
            ),
            (
                self.wants_sasl && !has_sasl,
                PROTOCOL,
                "`sasl.*` keys are set, so this must be `SASL_SSL` or `SASL_PLAINTEXT`",
            ),
            (other_password, "ssl.key.password", "the key must have its keystore's password"),
        ];
        let failed = checks.into_iter().filter(|(failed, ..)| *failed);
        let unread = [
            ("sasl.jaas.config", login.err()),
            ("ssl.truststore.location", self.trust().err()),
            ("ssl.keystore.location", self.identity().err()),
        ];
        (failed.map(|(_, key, message)| (key, message.to_owned())))
            .chain(unread.into_iter().filter_map(|(key, error)| Some((key, error?))))
            .map(|(key, message)| (key, KeyProblem::Error(message)))
            .collect()
    }

    /// The content of the stores, as settings that hold PEM.
    pub(super) fn read_stores(&self) -> Result<Vec<(String, String)>, String> {
        Ok([self.trust()?, self.identity()?].concat())
    }

    fn trust(&self) -> Result<Vec<(String, String)>, String> {
        let Some(store) = self.truststore.read()? else { return Ok(Vec::new()) };
        if store.trusted.is_empty() {
            return Err("the truststore holds no certificate".into());
        }
        Ok(vec![("ssl.ca.pem".into(), certificates(&store.trusted))])
    }

    fn identity(&self) -> Result<Vec<(String, String)>, String> {
        let Some(store) = self.keystore.read()? else { return Ok(Vec::new()) };
        let key = store.key.ok_or("the keystore holds no private key")?;
        let label = match key {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        Ok(vec![
            ("ssl.key.pem".into(), Pem::new(label, key.secret_der()).to_string()),
            ("ssl.certificate.pem".into(), certificates(&store.chain)),
        ])
    }
}

fn certificates(all: &[CertificateDer<'_>]) -> String {
    all.iter().map(|der| Pem::new("CERTIFICATE", der.to_vec()).to_string()).collect()
}

/// Restores the line ends of PEM that a `.properties` file has joined into one line.
fn unfold(text: &str) -> String {
    match pem::parse_many(text) {
        Ok(blocks) if !blocks.is_empty() => pem::encode_many(&blocks),
        // librdkafka says what is wrong with it.
        _ => text.into(),
    }
}
