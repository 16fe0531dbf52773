//! Connects to the first of a name's addresses that answers, as RFC 8305 describes.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::net::TcpStream;

/// How long an address may be silent before the next one is tried beside it.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// Gives the first connection that is made, or else the last error.
pub(super) async fn to_any(
    addresses: impl IntoIterator<Item = SocketAddr>,
) -> io::Result<TcpStream> {
    let mut untried = addresses.into_iter().peekable();
    let mut attempts = FuturesUnordered::new();
    let mut last_error = io::Error::other("the name has no address");
    loop {
        attempts.extend(untried.next().map(TcpStream::connect));
        tokio::select! {
            outcome = attempts.next() => match outcome {
                Some(Ok(tcp)) => return Ok(tcp),
                Some(Err(error)) => last_error = error,
                None => return Err(last_error),
            },
            () = tokio::time::sleep(ATTEMPT_DELAY), if untried.peek().is_some() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};
    use tokio::time::timeout;

    use super::*;

    fn bound() -> io::Result<TcpSocket> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        Ok(socket)
    }

    #[tokio::test]
    async fn a_silent_address_and_a_refusing_one_are_passed_over() -> io::Result<()> {
        // Once its backlog is full, a listener drops further attempts without an answer.
        let silent = bound()?.listen(1)?;
        let mut backlog = Vec::new();
        while let Ok(tcp) = timeout(ATTEMPT_DELAY, TcpStream::connect(silent.local_addr()?)).await {
            backlog.push(tcp?);
        }
        let refusing = bound()?;
        let serving = TcpListener::bind("127.0.0.1:0").await?;

        let addresses = [silent.local_addr()?, refusing.local_addr()?, serving.local_addr()?];
        let tcp = timeout(Duration::from_secs(60), to_any(addresses)).await??;
        assert_eq!(tcp.peer_addr()?, serving.local_addr()?);
        let error = to_any([refusing.local_addr()?]).await.map(drop).map_err(|it| it.kind());
        assert_eq!(error, Err(io::ErrorKind::ConnectionRefused));
        Ok(())
    }
}
