//! Makes OpenSSL trust each certificate of a truststore, as Java does.
//!
//! OpenSSL follows a chain up to a self-signed root, unless a certificate on the way is marked as
//! trusted. librdkafka keeps such marks only when it reads a file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

use pem::Pem;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::event::BoxError;

/// OpenSSL's `X509_CERT_AUX`, in DER, with `serverAuth` as the one trusted use.
const TRUSTED_FOR_SERVERS: &[u8] = b"\x30\x0c\x30\x0a\x06\x08\x2b\x06\x01\x05\x05\x07\x03\x01";

/// A file in memory, which must stay open until the client has been created.
pub(super) struct TrustAnchors(File);

impl TrustAnchors {
    /// Moves the certificates of `ssl.ca.pem` into a file, and names that in `ssl.ca.location`.
    pub(super) fn replace_pem(
        native: &mut BTreeMap<String, String>,
    ) -> Result<Option<Self>, BoxError> {
        if native.contains_key("ssl.ca.location") {
            return Ok(None);
        }
        let Some(certificates) = native.remove("ssl.ca.pem") else { return Ok(None) };
        let mut this = Self(memfd_create("truststore", MemfdFlags::CLOEXEC)?.into());
        for certificate in pem::parse_many(certificates)? {
            let marked = [certificate.contents(), TRUSTED_FOR_SERVERS].concat();
            write!(this.0, "{}", Pem::new("TRUSTED CERTIFICATE", marked))?;
        }
        native.insert("ssl.ca.location".into(), format!("/proc/self/fd/{}", this.0.as_raw_fd()));
        Ok(Some(this))
    }
}
