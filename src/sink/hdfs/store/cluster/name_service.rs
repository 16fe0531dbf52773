//! Calls to a NameNode, or to the active one of several.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::TryFutureExt;
use futures::future::LocalBoxFuture;
use hdfs_native::{Client, ClientBuilder, HdfsError};
use tokio::sync::{Mutex, OnceCell};

use super::datanodes::DataNodes;
use super::identity::Identity;
use super::rpc::BlockCalls;
use crate::event::BoxError;
use crate::sink::hdfs::store::hadoop::HadoopConfig;
use crate::sink::hdfs::store::install_crypto_provider;

const DEFAULT_PORT: u16 = 8020;
/// The share of a call's time that one NameNode of several gets. hdfs-native asks a silent one twice.
const TURNS_IN_A_CALL: u32 = 5;

pub(super) struct NameService {
    pub(super) client: Client,
    pub(super) datanodes: DataNodes,
    url: String,
    principal: Option<String>,
    timeout: Duration,
    has_standby: bool,
    /// Whether the NameNode that the client calls first may be silent.
    is_lost: AtomicBool,
    /// Held during the search for the active NameNode.
    search: Mutex<()>,
    block_size: OnceCell<u64>,
}

impl NameService {
    pub(super) fn connect(
        authority: &str,
        mut config: HadoopConfig,
        identity: &Identity,
        timeout: Duration,
    ) -> Result<Self, BoxError> {
        let (url, addresses) = find_namenodes(authority, &mut config);
        let has_standby = config.get(&format!("dfs.ha.namenodes.{authority}")).is_some();
        if has_standby {
            prepare_failover(authority, &mut config, timeout / TURNS_IN_A_CALL);
        }
        let authentication = match identity.kerberos {
            Some(_) => "kerberos",
            None => config.get("hadoop.security.authentication").unwrap_or("simple"),
        };
        config.set("hadoop.security.authentication", authentication.to_lowercase());
        let properties =
            HashMap::from_iter(config.below("").map(|(name, value)| (name.into(), value.into())));
        // The client of the key server, for encryption zones, needs TLS.
        install_crypto_provider();
        let mut builder = ClientBuilder::new()
            .with_url(&url)
            .with_config_dir(super::NO_CONFIG_FOLDER)
            .with_config(properties.clone());
        if let Some(kerberos) = &identity.kerberos {
            builder = builder
                .with_kerberos_principal(&kerberos.principal)
                .with_kerberos_keytab(&kerberos.keytab);
        }
        if let Some(user) = &identity.proxy_user {
            builder = builder.with_user(user);
        }
        let client = builder.build().map_err(|error| format!("cannot use {url}: {error}"))?;
        let calls = BlockCalls::new(&client, authority, addresses, properties, identity)?;
        Ok(Self {
            client,
            datanodes: DataNodes::new(calls),
            url,
            principal: identity.kerberos.as_ref().map(|it| it.principal.clone()),
            timeout,
            has_standby,
            is_lost: has_standby.into(),
            search: Mutex::default(),
            block_size: OnceCell::new(),
        })
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }

    /// The block size of the file at `path`, which all that this client creates have.
    pub(super) async fn block_size(&self, path: &str) -> io::Result<u64> {
        let ask = async || {
            let status = self.call("inspect", path, self.client.get_file_info(path)).await?;
            io::Result::Ok(status.blocksize.filter(|&size| size > 0).unwrap_or(u64::MAX))
        };
        self.block_size.get_or_try_init(ask).await.copied()
    }

    /// Limits a call's time, and says in its error what was being done.
    pub(super) fn call<'a, T>(
        &'a self,
        action: &'a str,
        path: &'a str,
        call: impl Future<Output = hdfs_native::Result<T>> + 'a,
    ) -> impl Future<Output = io::Result<T>> {
        self.call_boxed(action, path, Box::pin(call))
    }

    /// hdfs-native's futures are large, and each wrapper would hold them twice, which overflows the
    /// stack of a debug build.
    async fn call_boxed<T>(
        &self,
        action: &str,
        path: &str,
        call: LocalBoxFuture<'_, hdfs_native::Result<T>>,
    ) -> io::Result<T> {
        let call = async {
            Box::pin(self.find_active()).await?;
            call.await
        };
        let (kind, cause) = match tokio::time::timeout(self.timeout, call).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => (kind_of(&error), self.explain(&error)),
            Err(_) => (ErrorKind::TimedOut, format!("no answer in {:?}", self.timeout)),
        };
        if kind == ErrorKind::TimedOut && self.has_standby {
            self.is_lost.store(true, Relaxed);
        }
        // A Java stack trace follows the first line.
        let cause = cause.lines().next().unwrap_or_default();
        Err(io::Error::new(kind, format!("cannot {action} {path:?} in {}: {cause}", self.url)))
    }

    /// Like [`call`](Self::call), for one that involves the DataNodes of the file's last block. It
    /// fails as soon as one of those is found dead, where hdfs-native would wait for ever.
    pub(super) fn transfer<'a, T>(
        &'a self,
        action: &'a str,
        path: &'a str,
        call: impl Future<Output = hdfs_native::Result<T>> + 'a,
    ) -> impl Future<Output = io::Result<T>> {
        let call = Box::pin(call);
        let watched = async move {
            tokio::select! {
                biased;
                outcome = call => outcome,
                node = self.datanodes.until_one_is_dead(path) => {
                    Err(HdfsError::DataTransferError(format!("the DataNode {node} does not answer")))
                }
            }
        };
        self.call(action, path, watched).inspect_err(|_| self.datanodes.suspect())
    }

    fn explain(&self, error: &HdfsError) -> String {
        let cause = match error {
            HdfsError::GSSAPIError(.., message) => message.trim(),
            HdfsError::NoSASLMechanism => "there are no credentials that the NameNode takes",
            _ => return error.to_string(),
        };
        match &self.principal {
            Some(principal) => format!("cannot log in as {principal}: {cause}"),
            None => format!("set `hdfs.kerberosPrincipal` and `hdfs.kerberosKeytab`: {cause}"),
        }
    }

    /// hdfs-native leaves a silent NameNode only during a read, since a change may have been made.
    /// It then stays with the one that answered.
    async fn find_active(&self) -> hdfs_native::Result<()> {
        let _alone = self.search.lock().await;
        if self.is_lost.load(Relaxed) {
            self.client.get_file_info("/").await?;
            self.is_lost.store(false, Relaxed);
        }
        Ok(())
    }
}

/// The URL for hdfs-native, and the address of each NameNode.
fn find_namenodes(authority: &str, config: &mut HadoopConfig) -> (String, Vec<String>) {
    let key = format!("dfs.ha.namenodes.{authority}");
    let address = format!("dfs.namenode.rpc-address.{authority}");
    let Some(ids) = config.get(&key) else {
        let address = with_port(config.get(&address).unwrap_or(authority));
        return (format!("hdfs://{address}"), vec![address]);
    };
    let ids = Vec::from_iter(ids.split(',').map(|id| id.trim().to_owned()));
    config.set(key, ids.join(","));
    let mut addresses = Vec::new();
    for key in ids.iter().map(|id| format!("{address}.{id}")) {
        if let Some(address) = config.get(&key).map(with_port) {
            config.set(key, &address);
            addresses.push(address);
        }
    }
    (format!("hdfs://{authority}"), addresses)
}

fn with_port(address: &str) -> String {
    if address.contains(':') { address.into() } else { format!("{address}:{DEFAULT_PORT}") }
}

/// Makes the client leave a NameNode that is silent for the time of one `turn`.
fn prepare_failover(service: &str, config: &mut HadoopConfig, turn: Duration) {
    for (key, default) in
        [("ipc.client.connect.timeout", 20_000), ("ipc.client.rpc-timeout.ms", 120_000)]
    {
        let configured = config.get(key).and_then(|it| it.parse().ok()).filter(|&it| it > 0);
        config.set(key, turn.as_millis().clamp(1, configured.unwrap_or(default)).to_string());
    }
    // With observers, a read would not find the active NameNode.
    config.set(
        format!("dfs.client.failover.proxy.provider.{service}"),
        "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider",
    );
}

fn kind_of(error: &HdfsError) -> ErrorKind {
    match error {
        HdfsError::AlreadyExists(_) => ErrorKind::AlreadyExists,
        HdfsError::FileNotFound(_) => ErrorKind::NotFound,
        HdfsError::IOError(error) if error.kind() == ErrorKind::TimedOut => ErrorKind::TimedOut,
        HdfsError::RPCError(class, _) if class.ends_with("ParentNotDirectoryException") => {
            ErrorKind::NotADirectory
        }
        HdfsError::PermissionDenied(_) => ErrorKind::PermissionDenied,
        _ => ErrorKind::Other,
    }
}
