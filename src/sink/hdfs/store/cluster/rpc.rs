//! The NameNode's calls about blocks, which hdfs-native keeps to itself.
//!
//! The messages have the field numbers of Hadoop's `ClientNamenodeProtocol.proto` and `hdfs.proto`,
//! and only the fields that are needed.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use hadoop_native::config::Configuration;
use hadoop_native::rpc::{RpcCallError, RpcConnection, RpcConnectionSettings};
use hadoop_native::security::{ClientAuth, KerberosCredentials, KerberosServerPrincipal};
use hdfs_native::{Client, HdfsError, Result};
use prost::Message;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::identity::Identity;

pub(super) struct BlockCalls {
    client: Client,
    lease_holder: OnceLock<Option<String>>,
    config: Configuration,
    token_service: String,
    auth: Option<Arc<ClientAuth>>,
    proxy_user: Option<String>,
    namenodes: Mutex<NameNodes>,
}

struct NameNodes {
    /// The one that answered last is first.
    addresses: VecDeque<String>,
    connection: Option<RpcConnection<()>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct DataNode {
    /// Where it takes data.
    pub(super) address: String,
    info: DataNodeInfo,
}

impl BlockCalls {
    pub(super) fn new(
        client: &Client,
        service: &str,
        addresses: Vec<String>,
        properties: HashMap<String, String>,
        identity: &Identity,
    ) -> Result<Self> {
        let (principal, keytab) =
            identity.kerberos.as_ref().map(|it| (it.principal.clone(), it.keytab.clone())).unzip();
        Ok(Self {
            client: client.clone(),
            lease_holder: OnceLock::new(),
            config: Configuration::new(Some(super::NO_CONFIG_FOLDER.into()), Some(properties))?,
            token_service: format!("ha-hdfs:{service}"),
            auth: KerberosCredentials::new(principal, keytab, None)?.map(ClientAuth::new),
            proxy_user: identity.proxy_user.clone(),
            namenodes: Mutex::new(NameNodes { addresses: addresses.into(), connection: None }),
        })
    }

    pub(super) async fn last_block(&self, path: &str) -> Result<Option<LocatedBlock>> {
        let request = GetBlockLocations { path: path.into(), offset: 0, length: 0 };
        let response: BlockLocations = self.call("getBlockLocations", request).await?;
        Ok(response.locations.and_then(|blocks| blocks.last))
    }

    pub(super) async fn add_block(
        &self,
        path: &str,
        previous: Option<Block>,
        excluded: &[DataNode],
    ) -> Result<LocatedBlock> {
        let excluded = excluded.iter().map(|node| node.info.clone()).collect();
        let request = AddBlock { path: path.into(), holder: self.holder()?, previous, excluded };
        Ok(self.call::<AddedBlock>("addBlock", request).await?.block)
    }

    pub(super) async fn abandon_block(&self, path: &str, block: Block) -> Result<()> {
        let request = AbandonBlock { block, path: path.into(), holder: self.holder()? };
        self.call("abandonBlock", request).await
    }

    pub(super) fn nodes_of(&self, block: &LocatedBlock) -> impl Iterator<Item = DataNode> {
        let by_name = self.config.get_boolean("dfs.client.use.datanode.hostname", false);
        block.nodes.iter().map(move |info| {
            let host = if by_name { &info.id.host_name } else { &info.id.ip };
            DataNode { address: format!("{host}:{}", info.id.transfer_port), info: info.clone() }
        })
    }

    /// The name under which the client holds its files. It shows that only in its `Debug` form.
    fn holder(&self) -> Result<String> {
        let find = || {
            let text = format!("{:?}", self.client);
            Some(text.split_once("client_name: \"")?.1.split_once('"')?.0.to_owned())
        };
        let unknown = || HdfsError::InternalError("the client's name is unknown".into());
        self.lease_holder.get_or_init(find).clone().ok_or_else(unknown)
    }

    /// Asks each NameNode in turn. All these calls are safe to repeat.
    async fn call<T: Message + Default>(&self, method: &str, request: impl Message) -> Result<T> {
        let request = request.encode_length_delimited_to_vec();
        let mut namenodes = self.namenodes.lock().await;
        let mut others = namenodes.addresses.len().saturating_sub(1);
        loop {
            let error = match self.call_first(&mut namenodes, method, &request).await {
                Ok(response) => return Ok(T::decode_length_delimited(response)?),
                Err(error) => error,
            };
            if matches!(&error, HdfsError::RPCError(class, _) if !class.ends_with("StandbyException"))
            {
                return Err(error);
            }
            namenodes.connection = None;
            namenodes.addresses.rotate_left(1);
            others = others.checked_sub(1).ok_or(error)?;
        }
    }

    async fn call_first(
        &self,
        namenodes: &mut NameNodes,
        method: &str,
        request: &[u8],
    ) -> Result<bytes::Bytes> {
        let connection = match &mut namenodes.connection {
            Some(connection) if connection.is_alive() => connection,
            closed => closed.insert(self.connect(&namenodes.addresses[0]).await?),
        };
        Ok(connection.call(method, request).await.map_err(RpcCallError::into_error)?)
    }

    async fn connect(&self, address: &str) -> Result<RpcConnection<()>> {
        let pattern = self.config.get("dfs.namenode.kerberos.principal.pattern").unwrap_or("*");
        let principal = match self.config.get("dfs.namenode.kerberos.principal") {
            Some(principal) => KerberosServerPrincipal::Configured(principal.into()),
            None => KerberosServerPrincipal::Pattern(pattern.into()),
        };
        let settings = RpcConnectionSettings {
            protocol: "org.apache.hadoop.hdfs.protocol.ClientProtocol",
            token_kind: "HDFS_DELEGATION_TOKEN",
            token_service: &self.token_service,
            token_service_aliases: &[address.into()],
            token: None,
            effective_user: self.proxy_user.clone(),
            auth: self.auth.clone(),
            server_principal: Some(principal),
        };
        Ok(RpcConnection::connect(address, settings, None, &self.config, &Handle::current())
            .await?)
    }
}

#[derive(Clone, Message)]
pub(super) struct Block {
    #[prost(string, required, tag = "1")]
    pool: String,
    #[prost(uint64, required, tag = "2")]
    id: u64,
    #[prost(uint64, required, tag = "3")]
    generation: u64,
    #[prost(uint64, optional, tag = "4")]
    length: Option<u64>,
}

impl Block {
    pub(super) fn with_length(self, length: u64) -> Self {
        Self { length: Some(length), ..self }
    }
}

#[derive(Message)]
pub(super) struct LocatedBlock {
    #[prost(message, required, tag = "1")]
    pub(super) block: Block,
    #[prost(message, repeated, tag = "3")]
    nodes: Vec<DataNodeInfo>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
struct DataNodeInfo {
    #[prost(message, required, tag = "1")]
    id: DataNodeId,
    #[prost(string, optional, tag = "8")]
    rack: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
struct DataNodeId {
    #[prost(string, required, tag = "1")]
    ip: String,
    #[prost(string, required, tag = "2")]
    host_name: String,
    #[prost(string, required, tag = "3")]
    uuid: String,
    #[prost(uint32, required, tag = "4")]
    transfer_port: u32,
    #[prost(uint32, required, tag = "5")]
    info_port: u32,
    #[prost(uint32, required, tag = "6")]
    ipc_port: u32,
}

#[derive(Message)]
struct GetBlockLocations {
    #[prost(string, required, tag = "1")]
    path: String,
    #[prost(uint64, required, tag = "2")]
    offset: u64,
    #[prost(uint64, required, tag = "3")]
    length: u64,
}

#[derive(Message)]
struct BlockLocations {
    #[prost(message, optional, tag = "1")]
    locations: Option<LocatedBlocks>,
}

#[derive(Message)]
struct LocatedBlocks {
    #[prost(message, optional, tag = "4")]
    last: Option<LocatedBlock>,
}

#[derive(Message)]
struct AddBlock {
    #[prost(string, required, tag = "1")]
    path: String,
    #[prost(string, required, tag = "2")]
    holder: String,
    #[prost(message, optional, tag = "3")]
    previous: Option<Block>,
    #[prost(message, repeated, tag = "4")]
    excluded: Vec<DataNodeInfo>,
}

#[derive(Message)]
struct AddedBlock {
    #[prost(message, required, tag = "1")]
    block: LocatedBlock,
}

#[derive(Message)]
struct AbandonBlock {
    #[prost(message, required, tag = "1")]
    block: Block,
    #[prost(string, required, tag = "2")]
    path: String,
    #[prost(string, required, tag = "3")]
    holder: String,
}
