//! Says what to do about a failed handshake.

use std::io;

use rustls::{AlertDescription, CertificateError, Error};

/// Adds to a handshake error its likely cause, and what would fix it.
pub(super) fn with_remedy(error: io::Error) -> io::Error {
    let remedy = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::General(message)) => return io::Error::other(message.clone()),
        Some(Error::InvalidCertificate(cause)) => for_certificate(cause),
        Some(
            Error::AlertReceived(AlertDescription::HandshakeFailure) | Error::PeerIncompatible(_),
        ) => Some("the peer needs an RSA or EC key, and TLSv1.2 or TLSv1.3 with an AEAD suite"),
        _ => None,
    };
    match remedy {
        Some(remedy) => io::Error::other(format!("{error}; {remedy}")),
        None => error,
    }
}

fn for_certificate(cause: &CertificateError) -> Option<&'static str> {
    Some(match cause {
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            "`verify-hostname = false` skips this check alone, as Flume 1 does"
        }
        CertificateError::UnknownIssuer => "add its issuer to the `truststore`",
        CertificateError::BadSignature
        | CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "its issuer may have signed it with SHA-1 or a key of under 2048 bits, which are too \
             weak; have it signed anew, or add the certificate itself to the `truststore`"
        }
        CertificateError::Other(other) => match other.0.downcast_ref()? {
            webpki::Error::CaUsedAsEndEntity => {
                "it is marked as an authority (`CA:TRUE`); add the certificate itself to the \
                 `truststore`, or issue one without that mark"
            }
            webpki::Error::UnsupportedCertVersion | webpki::Error::EndEntityUsedAsCa => {
                "its issuer is not marked as an authority; add that issuer to the `truststore`"
            }
            _ => return None,
        },
        _ => return None,
    })
}
