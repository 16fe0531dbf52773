//! Reads the certificates that Java takes and rustls does not, such as those of X.509 version 1.

use rustls::pki_types::{
    CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::{CertificateError, Error};
use x509_parser::prelude::{FromDer, X509Certificate, X509Version};
use x509_parser::public_key::PublicKey;

const MIN_RSA_BITS: usize = 2048;

pub(super) type Algorithms<'a> = &'a [&'static dyn SignatureVerificationAlgorithm];

pub(super) struct Certificate<'a>(X509Certificate<'a>);

impl<'a> Certificate<'a> {
    pub(super) fn parse(der: &'a CertificateDer<'_>) -> Result<Self, Error> {
        let (_, parsed) = X509Certificate::from_der(der).or(Err(CertificateError::BadEncoding))?;
        Ok(Self(parsed))
    }

    pub(super) fn is_version_1(&self) -> bool {
        self.0.version() == X509Version::V1
    }

    /// The public key, or an error with a remedy if that is too weak to use.
    pub(super) fn key(&self) -> Result<SubjectPublicKeyInfoDer<'a>, Error> {
        let key = &self.0.tbs_certificate.subject_pki;
        let kind = match key.parsed() {
            Ok(PublicKey::RSA(rsa)) if rsa.key_size() < MIN_RSA_BITS => {
                format!("an RSA key of {} bits", rsa.key_size())
            }
            Ok(PublicKey::DSA(_)) => "a DSA key".to_owned(),
            _ => return Ok(key.raw.into()),
        };
        Err(Error::General(format!(
            "the certificate of {:?} has {kind}, which is too weak; make one with \
             `keytool -genkeypair -keyalg RSA -keysize {MIN_RSA_BITS}`",
            self.0.subject().to_string()
        )))
    }

    /// Checks that this certificate's key has signed `message`, with one of `algorithms`.
    pub(super) fn verify_signature(
        &self,
        message: &[u8],
        signature: &[u8],
        algorithms: Algorithms<'_>,
    ) -> Result<(), Error> {
        let key = self.key()?;
        let key =
            webpki::RawPublicKeyEntity::try_from(&key).or(Err(CertificateError::BadEncoding))?;
        let is_valid = |algorithm: &_| key.verify_signature(*algorithm, message, signature).is_ok();
        match algorithms.iter().any(is_valid) {
            true => Ok(()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    /// Checks that one of `trusted` has issued this certificate itself, and that it is valid `now`.
    /// That is all there is to check in version 1, which has no extensions.
    pub(super) fn verify_issued_by(
        &self,
        trusted: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: Algorithms<'_>,
    ) -> Result<(), Error> {
        let validity = self.0.validity();
        let now = now.as_secs().cast_signed();
        if now < validity.not_before.timestamp() {
            return Err(CertificateError::NotValidYet.into());
        } else if now > validity.not_after.timestamp() {
            return Err(CertificateError::Expired.into());
        }
        let mut outcome = Err(CertificateError::UnknownIssuer.into());
        for issuer in trusted.iter().filter_map(|der| Certificate::parse(der).ok()) {
            // An issuer that is limited to some names cannot vouch for a certificate with none.
            if issuer.0.subject().as_raw() == self.0.issuer().as_raw()
                && matches!(issuer.0.name_constraints(), Ok(None))
            {
                let signed = self.0.tbs_certificate.as_ref();
                let signature = &self.0.signature_value.data;
                outcome = outcome.or(issuer.verify_signature(signed, signature, algorithms));
            }
        }
        outcome
    }
}
