//! Reads keys and certificates from PEM, PKCS#12 and JKS files.

use std::collections::BTreeMap;
use std::path::Path;

use p12_keystore::{KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use crate::event::BoxError;

#[derive(Default)]
pub(crate) struct Store {
    /// The first private key that the password opens.
    pub(crate) key: Option<PrivateKeyDer<'static>>,
    /// The certificate chain of `key`, leaf first.
    pub(crate) chain: Vec<CertificateDer<'static>>,
    /// The certificates that are trusted when the store is used as a truststore.
    pub(crate) trusted: Vec<CertificateDer<'static>>,
}

impl Store {
    pub(crate) fn read(path: &Path, password: &str) -> Result<Self, String> {
        let shown = path.display();
        let bytes = std::fs::read(path).map_err(|error| format!("cannot read {shown}: {error}"))?;
        let store = match *bytes {
            [0xFE, 0xED, 0xFE, 0xED, ..] => Self::jks(&bytes, password),
            [0x30, 0x80..=0x84, ..] => Self::pkcs12(&bytes, password),
            _ => return Self::pem(&bytes).map_err(|error| format!("{shown} is not PEM: {error}")),
        };
        store.map_err(|error| format!("cannot open {shown}; is the password right? ({error})"))
    }

    fn pem(text: &[u8]) -> Result<Self, pem::Error> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let chain: Vec<_> = CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::pem_slice_iter(text).next().transpose()?;
        Ok(Self { key, trusted: chain.clone(), chain })
    }

    fn pkcs12(bytes: &[u8], password: &str) -> Result<Self, BoxError> {
        let file =
            p12_keystore::KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Relaxed)?;
        let mut store = Self::default();
        for (_, entry) in file.entries() {
            match entry {
                KeyStoreEntry::PrivateKeyChain(entry) => {
                    let chain = entry.certs().iter().map(|link| link.as_der().to_vec());
                    store.add_key(Some(entry.key().as_der().to_vec()), chain);
                }
                KeyStoreEntry::Certificate(entry) => {
                    store.trusted.push(entry.as_der().to_vec().into());
                }
                _ => {}
            }
        }
        Ok(store)
    }

    /// `jks::KeyStore` takes only ASCII passwords, so this uses the parts that it is made of.
    fn jks(mut bytes: &[u8], password: &str) -> Result<Self, BoxError> {
        let password = Vec::from_iter(password.encode_utf16().flat_map(u16::to_be_bytes));
        let mut decoder = jks::decoder::Decoder::new(&mut bytes);
        decoder.update_digest(&password);
        decoder.update_digest(jks::common::WHITENER_MESSAGE);
        let _magic = decoder.read_u32()?;
        let version = decoder.read_u32()?;
        let entries = (0..decoder.read_u32()?).map(|_| decoder.read_entry(version));
        let by_alias: BTreeMap<_, _> = entries.collect::<Result<_, _>>()?;
        // As in Java, certificates can be read without the password, which only protects their
        // integrity.
        if !password.is_empty() {
            decoder.verify_digest()?;
        }
        let mut store = Self::default();
        for entry in by_alias.into_values() {
            match entry {
                jks::Entry::PrivateKey(entry) => {
                    // A key may have a password of its own, which a truststore does not need.
                    let key =
                        jks::keyprotector::decrypt(&entry.private_key, &password, <[u8]>::to_vec);
                    let chain = entry.certificate_chain.into_iter().map(|link| link.content);
                    store.add_key(key.ok(), chain);
                }
                jks::Entry::TrustedCertificate(entry) => {
                    store.trusted.push(entry.certificate.content.into());
                }
            }
        }
        Ok(store)
    }

    fn add_key(&mut self, pkcs8: Option<Vec<u8>>, chain: impl Iterator<Item = Vec<u8>>) {
        let chain: Vec<_> = chain.map(CertificateDer::from).collect();
        // Java trusts the certificate of a key in a truststore, and configs rely on that.
        self.trusted.extend(chain.first().cloned());
        if let Some(pkcs8) = pkcs8.filter(|_| self.key.is_none()) {
            self.key = Some(PrivatePkcs8KeyDer::from(pkcs8).into());
            self.chain = chain;
        }
    }
}
