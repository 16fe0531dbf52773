//! An HDFS file that is open for writing.

use std::io;

use bytes::Bytes;
use hdfs_native::WriteOptions;
use hdfs_native::file::FileWriter;

use super::name_service::NameService;

/// After an error, the file cannot be used any more, and its lease has to be recovered.
pub(super) struct OpenFile {
    path: String,
    writer: FileWriter,
    length: u64,
}

impl OpenFile {
    pub(super) async fn create(
        service: &NameService,
        path: String,
        overwrite: bool,
    ) -> io::Result<Self> {
        let created = service.client.create(&path, WriteOptions::default().overwrite(overwrite));
        let writer = service.call("create", &path, created).await?;
        Ok(Self { path, writer, length: 0 })
    }

    pub(super) async fn write(
        &mut self,
        service: &NameService,
        mut bytes: Bytes,
    ) -> io::Result<()> {
        let block_size = service.block_size(&self.path).await?;
        while !bytes.is_empty() {
            let used = self.length % block_size;
            if used == 0 {
                let previous_length = (self.length > 0).then_some(block_size);
                // hdfs-native ends a full block without a sync, and later syncs do not reach it.
                if previous_length.is_some() {
                    self.sync(service).await?;
                }
                let placed = service.datanodes.place_block(&self.path, previous_length);
                service.call("add a block to", &self.path, placed).await?;
            }
            let piece = bytes.split_to((block_size - used).min(bytes.len() as u64) as usize);
            self.length += piece.len() as u64;
            service.transfer("write to", &self.path, self.writer.write_bytes(piece)).await?;
        }
        Ok(())
    }

    pub(super) async fn sync(&mut self, service: &NameService) -> io::Result<()> {
        service.transfer("sync", &self.path, self.writer.hsync()).await
    }

    pub(super) async fn close(mut self, service: &NameService) -> io::Result<()> {
        service.transfer("close", &self.path, self.writer.close()).await
    }
}
