//! Links that can be cut, on a thread that the test's own blocking calls do not hold up.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{oneshot, watch};

pub struct Network {
    pub runtime: Handle,
    _running: oneshot::Sender<()>,
}

/// A relay. While it is cut it keeps what it has read, and delivers that late, as TCP would.
#[derive(Clone)]
pub struct Link {
    pub address: SocketAddr,
    state: Arc<watch::Sender<State>>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    CutsAt(&'static str),
    Cut,
}

impl Network {
    pub fn start() -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (handle, (running, stopped)) = (runtime.handle().clone(), oneshot::channel());
        std::thread::spawn(move || runtime.block_on(stopped));
        Self { runtime: handle, _running: running }
    }

    /// Runs `serve` on a free port.
    pub fn listen<F: Future<Output = ()> + Send + 'static>(
        &self,
        serve: impl FnOnce(TcpListener) -> F,
    ) -> SocketAddr {
        let _entered = self.runtime.enter();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        self.runtime.spawn(serve(TcpListener::from_std(listener).unwrap()));
        address
    }

    pub fn link_to(&self, server: SocketAddr) -> Link {
        let state = Arc::new(watch::Sender::new(State::Open));
        let shared = state.clone();
        let address = self.listen(|listener| async move {
            loop {
                tokio::spawn(relay(listener.accept().await.unwrap().0, server, shared.clone()));
            }
        });
        Link { address, state }
    }
}

impl Link {
    pub fn cut(&self) {
        self.state.send_replace(State::Cut);
    }

    /// Cuts it with the next message that holds `text` on the way, or else after a while.
    pub async fn catch(&self, text: &'static str) {
        self.state.send_replace(State::CutsAt(text));
        let mut state = self.state.subscribe();
        let _ =
            tokio::time::timeout(Duration::from_secs(2), state.wait_for(|it| *it == State::Cut))
                .await;
        self.cut();
    }

    pub fn heal(&self) {
        self.state.send_replace(State::Open);
    }
}

async fn relay(client: TcpStream, server: SocketAddr, state: Arc<watch::Sender<State>>) {
    let Ok(server) = TcpStream::connect(server).await else { return };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    tokio::join!(pump(from_client, to_server, &state), pump(from_server, to_client, &state));
}

async fn pump(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, state: &watch::Sender<State>) {
    let (mut buffer, mut watched) = (vec![0; 16 * 1024], state.subscribe());
    loop {
        let length = from.read(&mut buffer).await.unwrap_or(0);
        let bytes = &buffer[..length];
        let now = *state.borrow();
        if matches!(now, State::CutsAt(text) if String::from_utf8_lossy(bytes).contains(text)) {
            state.send_replace(State::Cut);
        }
        let _ = watched.wait_for(|it| *it != State::Cut).await;
        if length == 0 || to.write_all(bytes).await.is_err() {
            return;
        }
    }
}
