//! Talks to the broker from a plain thread: connections, time limits and errors.

use std::fmt::Display;
use std::io;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use lapin::options::QueueDeclareOptions;
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::tcp::{AMQPUriTcpExt, AsyncTcpStream, OwnedTLSConfig};
use lapin::uri::AMQPUri;
use lapin::{Channel, Connection, ConnectionProperties, ErrorKind};

use super::queues::Queues;
use super::screen::{Screened, ScreenedReactor};
use crate::overflow::bell::Bell;
use crate::overflow::store::{Shelf, StoreError, StoreErrorKind};
use crate::sync::{AtomicU32, Mutex, lock};
use crate::wait::{Deadline, WaitList};

/// How long a broker may take to answer, before it counts as away.
pub(super) const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const GOODBYE_LIMIT: Duration = Duration::from_millis(500);
const REPLY_SUCCESS: u16 = 200;

pub(super) struct Broker {
    uri: AMQPUri,
    tls: OwnedTLSConfig,
    pub(super) queues: Queues,
    /// Our own, so that the store works the same inside any runtime and outside all.
    runtime: Mutex<Option<tokio::runtime::Runtime>>,
    is_closed: AtomicU32,
    /// Calls that are waiting for the broker, and must end when the store closes.
    callers: WaitList,
}

/// A connection with its one channel.
pub(super) struct Link {
    connection: Connection,
    pub(super) channel: Channel,
}

impl Broker {
    pub(super) fn new(uri: AMQPUri, tls: OwnedTLSConfig, queues: Queues) -> io::Result<Self> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).thread_name("ctlpool-amqp").enable_all().build()?;
        let (runtime, is_closed) = (Mutex::new(Some(runtime)), AtomicU32::new(0));
        Ok(Self { uri, tls, queues, runtime, is_closed, callers: WaitList::new() })
    }

    /// Blocks on `work`, until `limit` has passed or the store is closed.
    pub(super) fn finish<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T, StoreError> {
        let (bell, deadline) = (Bell::new(), Deadline::after(limit));
        let waker = Waker::from(bell.clone());
        let mut cx = Context::from_waker(&waker);
        let mut work = pin!(work);
        let mut closed = pin!(self.callers.until(|| self.is_closed.load(Relaxed) != 0));
        while closed.as_mut().poll(&mut cx).is_pending() {
            if let Poll::Ready(result) = work.as_mut().poll(&mut cx) {
                return Ok(result);
            }
            if deadline.has_passed() {
                return Err(self.error(StoreErrorKind::Unavailable, "it does not answer"));
            }
            bell.wait(deadline);
        }
        Err(self.closed())
    }

    /// Blocks on a request that a working broker answers at once.
    pub(super) fn ask<T>(
        &self,
        request: impl Future<Output = lapin::Result<T>>,
    ) -> Result<T, StoreError> {
        self.finish(ANSWER_LIMIT, request)?.map_err(|error| self.explain(&error))
    }

    pub(super) fn connect(&self, role: &str) -> Result<Link, StoreError> {
        let runtime = lock(&self.runtime).as_ref().map(|runtime| runtime.handle().clone());
        let tokio = Tokio::default().with_handle(runtime.ok_or_else(|| self.closed())?);
        let screening = RuntimeParts::new(tokio.clone(), ScreenedReactor(tokio.clone())).into();
        let (tls, plain) = (self.tls.clone(), Runtime::new(tokio));
        let dial = async move |uri: AMQPUri, _| {
            let socket = uri.connect_with_config_async(tls.as_ref(), &plain).await?;
            Ok(AsyncTcpStream::Plain(Screened::new(socket)))
        };
        let name = format!("ctlpool {role} of {}", self.queues.ready);
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let connection =
            self.ask(Connection::connector(self.uri.clone(), screening, dial, properties))?;
        Ok(Link { channel: self.ask(connection.create_channel())?, connection })
    }

    pub(super) fn declare(&self, link: &Link, shelf: Shelf) -> Result<(), StoreError> {
        let (name, arguments) = (self.queues.name(shelf), self.queues.arguments(shelf));
        let options = QueueDeclareOptions::durable();
        self.ask(link.channel.queue_declare(name.into(), options, arguments)).map(drop)
    }

    /// Closes a link, and waits a moment for the broker to have read all that was sent on it.
    pub(super) fn hang_up(&self, Link { connection, channel }: Link) {
        if !connection.status().blocked() {
            _ = self.finish(GOODBYE_LIMIT, async {
                _ = channel.close(REPLY_SUCCESS, "done".into()).await;
                _ = connection.close(REPLY_SUCCESS, "done".into()).await;
            });
        }
    }

    /// Ends every call, and with the runtime every connection, even one that is blocked.
    pub(super) fn close(&self) {
        self.is_closed.store(1, Relaxed);
        self.callers.fence_and_wake_all();
        // A plain drop would panic inside another runtime.
        if let Some(runtime) = lock(&self.runtime).take() {
            runtime.shutdown_background();
        }
    }

    fn closed(&self) -> StoreError {
        self.error(StoreErrorKind::Closed, "the store has been closed")
    }

    pub(super) fn error(&self, kind: StoreErrorKind, what: impl Display) -> StoreError {
        StoreError::new(kind, format_args!("{self}: {what}"))
    }

    pub(super) fn explain(&self, error: &lapin::Error) -> StoreError {
        use StoreErrorKind::{Denied, InUse, Misconfigured, Unavailable};

        let kind = match error.kind() {
            ErrorKind::ProtocolError(refusal) => match refusal.kind() {
                AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED)
                | AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => Denied,
                AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED) => Misconfigured,
                AMQPErrorKind::Soft(AMQPSoftError::RESOURCELOCKED) => InUse,
                _ => Unavailable,
            },
            // How rustls reports a certificate that it does not trust, or cannot read.
            ErrorKind::IOError(error) if error.kind() == io::ErrorKind::InvalidData => Denied,
            ErrorKind::IOError(error) if error.kind() == io::ErrorKind::InvalidInput => {
                Misconfigured
            }
            ErrorKind::InvalidProtocolVersion(_) | ErrorKind::AuthProviderError(_) => Misconfigured,
            _ => Unavailable,
        };
        self.error(kind, error)
    }
}

impl Display for Broker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let authority = &self.uri.authority;
        write!(
            f,
            "queue {:?} on RabbitMQ at {}:{}",
            self.queues.ready, authority.host, authority.port
        )
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.close();
    }
}
