//! Configures an S3 client from the environment, the Hadoop configuration and the URL, of which
//! the later wins.

use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::{ClientOptions, RetryConfig};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::event::BoxError;
use crate::sink::hdfs::store::hadoop::HadoopConfig;

/// Options that change who writes, or where or how an object is kept, and that the client lacks.
const REFUSED: [&str; 7] = [
    "accesspoint.arn",
    "assumed.role.arn",
    "delegation.token.binding",
    "encryption.context",
    "endpoint.fips",
    "proxy.domain",
    "security.credential.provider.path",
];
/// The parts of class names in `aws.credentials.provider` for which the client has no equal.
const REFUSED_PROVIDERS: [&str; 3] = ["Anonymous", "AssumedRole", "Profile"];

/// The `fs.s3a.` options of one bucket.
pub(super) struct Options<'a> {
    pub(super) config: &'a HadoopConfig,
    pub(super) bucket: &'a str,
    /// The `KEY:SECRET` of the URL.
    pub(super) credentials: Option<&'a str>,
}

impl Options<'_> {
    pub(super) fn builder(
        &self,
        timeout: Duration,
    ) -> Result<(AmazonS3Builder, ClientOptions), BoxError> {
        self.refuse_unsupported()?;
        let keys = self.keys()?;
        let mut builder = AmazonS3Builder::new();
        let mut http = ClientOptions::new();
        for (setting, value) in environment() {
            match setting {
                Setting::Client(setting) => http = http.with_config(setting, value),
                // A token belongs to the keys that it came with.
                Setting::Token if keys.is_some() => {}
                _ => builder = builder.with_config(setting, value),
            }
        }
        for (setting, value) in keys.into_iter().flatten().chain(self.encryption()?) {
            builder = builder.with_config(setting, value);
        }
        if let Some(proxy) = self.proxy() {
            http = http.with_proxy_url(proxy);
        }
        let retry = RetryConfig { max_retries: 2, retry_timeout: timeout, ..Default::default() };
        let builder = self.with_server(builder).with_bucket_name(self.bucket).with_retry(retry);
        let pays = self.is("requester.pays.enabled", "true");
        // Only an endpoint that is written with `http://` goes without TLS. Each call has a time
        // limit of its own.
        let http = http.with_allow_http(true).with_timeout_disabled();
        Ok((if pays { builder.with_request_payer(true) } else { builder }, http))
    }

    /// The value of the `x-amz-acl` header. Hadoop writes `public-read` as `PublicRead`.
    pub(super) fn acl(&self) -> Option<String> {
        let mut acl = String::new();
        for letter in self.get("acl.default")?.chars() {
            if letter.is_ascii_uppercase() && !acl.is_empty() {
                acl.push('-');
            }
            acl.push(letter.to_ascii_lowercase());
        }
        Some(acl)
    }

    pub(super) fn storage_class(&self) -> Option<String> {
        self.get("create.storage.class").map(str::to_uppercase)
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.first_of(&[name])
    }

    /// The value under any of an option's names. The bucket's own wins over the general one.
    fn first_of(&self, names: &[&str]) -> Option<&str> {
        let bucket = format!("fs.s3a.bucket.{}.", self.bucket);
        let find = |prefix| names.iter().find_map(|it| self.config.get(&format!("{prefix}{it}")));
        find(bucket.as_str()).or_else(|| find("fs.s3a."))
    }

    fn is(&self, name: &str, value: &str) -> bool {
        self.get(name).is_some_and(|found| found.eq_ignore_ascii_case(value))
    }

    fn refuse_unsupported(&self) -> Result<(), BoxError> {
        let providers = self.get("aws.credentials.provider").unwrap_or_default();
        if let Some(provider) = REFUSED_PROVIDERS.iter().find(|it| providers.contains(**it)) {
            let name = "`fs.s3a.aws.credentials.provider`";
            return Err(format!("flumix does not support the {provider} provider in {name}").into());
        }
        match REFUSED.iter().find(|name| self.get(name).is_some() && !self.is(name, "false")) {
            Some(name) => Err(format!("flumix does not support `fs.s3a.{name}`").into()),
            None => Ok(()),
        }
    }

    /// The keys and their token, unless they are left to the environment.
    fn keys(&self) -> Result<Option<Vec<(Setting, String)>>, BoxError> {
        let old = |name| {
            ["s3n", "s3"].iter().find_map(|scheme| self.config.get(&format!("fs.{scheme}.{name}")))
        };
        let key = self.get("access.key").or_else(|| old("awsAccessKeyId"));
        let secret = self.get("secret.key").or_else(|| old("awsSecretAccessKey"));
        let in_url = self.credentials.and_then(|keys| keys.split_once(':'));
        let (key, secret, token) = match (in_url, key, secret) {
            (Some((key, secret)), ..) => {
                (key, percent_decode_str(secret).decode_utf8_lossy(), None)
            }
            (None, Some(key), Some(secret)) => (key, secret.into(), self.get("session.token")),
            (None, None, None) => return Ok(None),
            _ => return Err("set both `fs.s3a.access.key` and `fs.s3a.secret.key`".into()),
        };
        let keys = [(Setting::AccessKeyId, key.into()), (Setting::SecretAccessKey, secret.into())];
        Ok(Some(keys.into_iter().chain(token.map(|it| (Setting::Token, it.into()))).collect()))
    }

    fn encryption(&self) -> Result<Vec<(Setting, String)>, BoxError> {
        let algorithm =
            self.first_of(&["encryption.algorithm", "server-side-encryption-algorithm"]);
        let key = self.first_of(&["encryption.key", "server-side-encryption.key"]);
        let (kind, key_setting) = match (algorithm.map(str::to_uppercase).as_deref(), key) {
            (None, None) => return Ok(Vec::new()),
            (Some("AES256"), None) => ("AES256", ""),
            (Some("SSE-KMS"), _) => ("aws:kms", "sse_kms_key_id"),
            (Some("DSSE-KMS"), _) => ("aws:kms:dsse", "sse_kms_key_id"),
            (Some("SSE-C"), Some(_)) => ("sse-c", "sse_customer_key_base64"),
            _ => {
                return Err("`fs.s3a.encryption.algorithm` must be AES256 with no \
                    `fs.s3a.encryption.key`, SSE-C with one, SSE-KMS or DSSE-KMS"
                    .into());
            }
        };
        let settings = [("server_side_encryption", kind)].into_iter();
        let settings = settings.chain(key.map(|key| (key_setting, key)));
        settings.map(|(name, value)| Ok((name.parse()?, value.into()))).collect()
    }

    fn proxy(&self) -> Option<String> {
        let host = self.get("proxy.host")?;
        let scheme = if self.is("proxy.ssl.enabled", "true") { "https" } else { "http" };
        let port = self.get("proxy.port").map(|port| format!(":{port}")).unwrap_or_default();
        let escaped = |name| self.get(name).map(|it| utf8_percent_encode(it, NON_ALPHANUMERIC));
        let login = escaped("proxy.username").zip(escaped("proxy.password"));
        let login = login.map(|(user, password)| format!("{user}:{password}@")).unwrap_or_default();
        Some(format!("{scheme}://{login}{host}{port}"))
    }

    /// Sets the endpoint, the region, and where the bucket's name goes in a request.
    fn with_server(&self, mut builder: AmazonS3Builder) -> AmazonS3Builder {
        let endpoint = (self.get("endpoint").map(String::from))
            .or_else(|| builder.get_config_value(&Setting::S3Endpoint))
            .or_else(|| builder.get_config_value(&Setting::Endpoint));
        let scheme = if self.is("connection.ssl.enabled", "false") { "http" } else { "https" };
        let endpoint =
            endpoint.as_deref().map(|url| url.split_once("://").unwrap_or((scheme, url)));
        if let Some(region) = self.get("endpoint.region").or_else(|| region_of(endpoint?.1)) {
            builder = builder.with_region(region);
        }
        let is_address = |host: &str| {
            host.starts_with('[') || {
                let name = host.split([':', '/']).next().unwrap_or_default();
                name.parse::<std::net::Ipv4Addr>().is_ok()
            }
        };
        let in_host = self.is("path.style.access", "false")
            && !self.bucket.contains('.')
            && !endpoint.is_some_and(|(_, host)| is_address(host));
        if in_host || self.is("path.style.access", "true") {
            builder = builder.with_virtual_hosted_style_request(in_host);
        }
        let Some((scheme, host)) = endpoint else { return builder };
        let bucket = if in_host { format!("{}.", self.bucket) } else { String::new() };
        let host = match (host.trim_end_matches('/'), builder.get_config_value(&Setting::Region)) {
            // Amazon's global endpoint would answer with a redirect to that of the region.
            ("s3.amazonaws.com", Some(region)) => format!("s3.{region}.amazonaws.com"),
            (host, _) => host.into(),
        };
        builder.with_config(Setting::S3Endpoint, format!("{scheme}://{bucket}{host}"))
    }
}

fn environment() -> impl Iterator<Item = (Setting, String)> {
    std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| name.starts_with("AWS_"))?;
        Some((name.to_ascii_lowercase().parse().ok()?, value.into_string().ok()?))
    })
}

/// The region in one of Amazon's host names, such as `s3.eu-west-1.amazonaws.com`,
/// `s3-eu-west-1.amazonaws.com` or `bucket.vpce-1a2b.s3.eu-west-1.vpce.amazonaws.com`.
fn region_of(host: &str) -> Option<&str> {
    let (labels, _) = host.split_once(".amazonaws.com")?;
    let label = labels.trim_end_matches(".vpce").rsplit('.').next()?;
    Some(label.trim_start_matches("s3-")).filter(|region| region.matches('-').count() >= 2)
}

#[cfg(test)]
mod tests {
    use super::region_of;

    #[test]
    fn only_amazons_regional_hosts_name_a_region() {
        for (host, region) in [
            ("s3.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("s3-us-gov-west-1.amazonaws.com:443/", Some("us-gov-west-1")),
            ("s3.dualstack.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("bucket.vpce-1a-2b.s3.eu-west-1.vpce.amazonaws.com", Some("eu-west-1")),
            ("s3.amazonaws.com", None),
            ("s3-external-1.amazonaws.com", None),
            ("store.eu-west-1.example.com", None),
        ] {
            assert_eq!(region_of(host), region, "{host}");
        }
    }
}
