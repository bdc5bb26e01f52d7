//! Lets ordinary threads use lapin, the async AMQP client: makes connections, blocks on requests
//! with a time limit, and converts errors.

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

use super::frame_filter::{FilteredReactor, FilteredSocket};
use super::queues::Queues;
use crate::overflow::notify::Notify;
use crate::overflow::store::interface::{Shelf, StoreError, StoreErrorKind};
use crate::sync::{AtomicU32, Mutex, lock};
use crate::wait::{Deadline, WaitList};

/// How long the broker may take to answer before it counts as unavailable.
pub(super) const ANSWER_LIMIT: Duration = Duration::from_secs(10);
/// How long to wait for the broker to acknowledge that a connection is closing.
const CLOSE_LIMIT: Duration = Duration::from_millis(500);
const REPLY_SUCCESS: u16 = 200;

pub(super) struct Broker {
    uri: AMQPUri,
    tls: OwnedTLSConfig,
    pub(super) queues: Queues,
    /// The store has its own runtime, so that it works the same whether or not the caller is inside
    /// one. `None` once the store is closed.
    runtime: Mutex<Option<tokio::runtime::Runtime>>,
    is_closed: AtomicU32,
    /// Calls that are waiting for the broker, and must end when the store closes.
    callers: WaitList,
}

/// A connection with its one channel.
pub(super) struct AmqpConnection {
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
    pub(super) fn block_on<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T, StoreError> {
        let (wakeup, deadline) = (Notify::new(), Deadline::after(limit));
        let waker = Waker::from(wakeup.clone());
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
            wakeup.wait(deadline);
        }
        Err(self.closed())
    }

    /// Blocks on a request that a working broker answers at once, for `ANSWER_LIMIT` at most.
    pub(super) fn request<T>(
        &self,
        request: impl Future<Output = lapin::Result<T>>,
    ) -> Result<T, StoreError> {
        self.block_on(ANSWER_LIMIT, request)?.map_err(|error| self.convert_error(&error))
    }

    /// Opens a connection. `role` goes into the name under which the broker lists it.
    pub(super) fn connect(&self, role: &str) -> Result<AmqpConnection, StoreError> {
        let runtime = lock(&self.runtime).as_ref().map(|runtime| runtime.handle().clone());
        let tokio = Tokio::default().with_handle(runtime.ok_or_else(|| self.closed())?);
        let filtering = RuntimeParts::new(tokio.clone(), FilteredReactor(tokio.clone())).into();
        let (tls, plain) = (self.tls.clone(), Runtime::new(tokio));
        let dial = async move |uri: AMQPUri, _| {
            let socket = uri.connect_with_config_async(tls.as_ref(), &plain).await?;
            Ok(AsyncTcpStream::Plain(FilteredSocket::new(socket)))
        };
        let name = format!("ctlpool {role} of {}", self.queues.ready);
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let connection =
            self.request(Connection::connector(self.uri.clone(), filtering, dial, properties))?;
        Ok(AmqpConnection { channel: self.request(connection.create_channel())?, connection })
    }

    /// Declares the queue that holds the records of `shelf`.
    pub(super) fn declare(&self, amqp: &AmqpConnection, shelf: Shelf) -> Result<(), StoreError> {
        let (name, arguments) = (self.queues.name(shelf), self.queues.arguments(shelf));
        let options = QueueDeclareOptions::durable();
        self.request(amqp.channel.queue_declare(name.into(), options, arguments)).map(drop)
    }

    /// Closes a connection, and waits briefly for the broker to read all that was sent on it.
    pub(super) fn disconnect(&self, AmqpConnection { connection, channel }: AmqpConnection) {
        if !connection.status().blocked() {
            _ = self.block_on(CLOSE_LIMIT, async {
                _ = channel.close(REPLY_SUCCESS, "done".into()).await;
                _ = connection.close(REPLY_SUCCESS, "done".into()).await;
            });
        }
    }

    /// Makes every waiting call fail, and shuts the runtime down. That ends every connection, even
    /// one that the broker has blocked.
    pub(super) fn close(&self) {
        self.is_closed.store(1, Relaxed);
        self.callers.fence_and_wake_all();
        // Dropping the runtime would panic if this thread is inside another runtime.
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

    /// Converts one of lapin's errors, and decides its kind.
    pub(super) fn convert_error(&self, error: &lapin::Error) -> StoreError {
        use StoreErrorKind::{Denied, InUse, Misconfigured, Unavailable};

        let kind = match error.kind() {
            ErrorKind::ProtocolError(refusal) => match refusal.kind() {
                AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED)
                | AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => Denied,
                AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED) => Misconfigured,
                AMQPErrorKind::Soft(AMQPSoftError::RESOURCELOCKED) => InUse,
                _ => Unavailable,
            },
            // rustls uses these two kinds for a certificate that it does not trust, and for one
            // that it cannot read.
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
