//! The builder, which checks the settings of a RabbitMQ store and connects it.

use std::fmt;
use std::time::Duration;

use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::uri::{AMQPScheme, AMQPUri};

use super::broker::Broker;
use super::queues::{LONGEST_NAME, Queues};
use super::store::{ConsumerSettings, RabbitMq};
use crate::overflow::store::interface::{StoreError, StoreErrorKind};

/// The default heartbeat interval, in seconds. A broker that has gone silent is noticed after two
/// intervals.
const HEARTBEAT: u16 = 15;

/// The settings of a [`RabbitMq`] store.
#[must_use = "settings do nothing until the store is connected"]
pub struct RabbitMqBuilder {
    url: String,
    queue: String,
    consuming: ConsumerSettings,
    tls: OwnedTLSConfig,
}

impl RabbitMq {
    /// Connects with the default settings: see [`RabbitMqBuilder::connect`].
    ///
    /// # Errors
    ///
    /// As `RabbitMqBuilder::connect`.
    pub fn connect(url: &str, queue: &str) -> Result<Self, StoreError> {
        Self::builder(url, queue).connect()
    }

    /// Returns a builder for a store in `queue`, at a `url` such as
    /// `amqps://user:password@host/vhost`.
    pub fn builder(url: &str, queue: &str) -> RabbitMqBuilder {
        let consuming =
            ConsumerSettings { prefetch: None, ack_limit: Duration::from_secs(30 * 60) };
        RabbitMqBuilder { url: url.into(), queue: queue.into(), consuming, tls: Default::default() }
    }
}

fn require(holds: bool, problem: impl fmt::Display) -> Result<(), StoreError> {
    if holds { Ok(()) } else { Err(StoreError::new(StoreErrorKind::Misconfigured, problem)) }
}

impl RabbitMqBuilder {
    /// How many unacknowledged deliveries this process may hold. A higher count is faster for short
    /// jobs, and a lower one spreads long jobs more evenly between processes. Default: four for
    /// each thread that the pool may have when the store connects, and at least 32.
    pub fn prefetch(mut self, count: u16) -> Self {
        self.consuming.prefetch = Some(count);
        self
    }

    /// Tells the store the broker's `consumer_timeout`. A delivery that has not started in half of
    /// that time goes back to the queue, which leaves the other half for the handler. Default: 30
    /// minutes, which is the broker's default too.
    pub fn ack_limit(mut self, limit: Duration) -> Self {
        self.consuming.ack_limit = limit;
        self
    }

    /// Trusts these PEM certificates for `amqps://`, in addition to the system's.
    pub fn trust(mut self, certificates: impl Into<String>) -> Self {
        self.tls.cert_chain = Some(certificates.into());
        self
    }

    /// Authenticates to the broker with this PEM certificate chain and its PKCS #8 key.
    pub fn identity(mut self, certificates: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.tls.identity =
            Some(OwnedIdentity::PKCS8 { pem: certificates.into(), key: key.into() });
        self
    }

    /// Logs in, and declares the queue and its dead letter queue. It is not an error if the broker
    /// cannot be reached: the store keeps trying. Each retry queue is declared when it is first
    /// needed.
    ///
    /// # Errors
    ///
    /// If a setting cannot work, the broker refuses the login, its certificate is not trusted, or
    /// it has one of those two queues with other arguments.
    pub fn connect(self) -> Result<RabbitMq, StoreError> {
        let uri = self.uri()?;
        let Self { queue, consuming, tls, .. } = self;
        require(
            (1..=LONGEST_NAME).contains(&queue.len()),
            format_args!("a queue's name must have 1 to {LONGEST_NAME} bytes"),
        )?;
        require(consuming.prefetch != Some(0), "prefetch: 0 would be unlimited; use 1 or more")?;
        require(!consuming.ack_limit.is_zero(), "ack_limit: no job could start in no time")?;
        require(
            uri.scheme == AMQPScheme::AMQPS || tls == OwnedTLSConfig::default(),
            "certificates were given, but an amqp:// URL is not encrypted; use amqps://",
        )?;
        let broker = Broker::new(uri, tls, Queues { ready: queue }).map_err(|error| {
            StoreError::new(
                StoreErrorKind::Io,
                format_args!("a runtime could not be started: {error}"),
            )
        })?;
        RabbitMq::open(broker, consuming)
    }

    /// Parses the URL. An error must not quote any part of it, since that could be a part of the
    /// password.
    fn uri(&self) -> Result<AMQPUri, StoreError> {
        let after_scheme = self.url.split_once("://").map_or("", |(_, rest)| rest);
        require(
            !after_scheme.split_once(['/', '?', '#']).is_some_and(|(_, path)| path.contains('@')),
            "the broker's URL has an @ after a /, ? or #; percent-encode those in a password",
        )?;
        let mut uri: AMQPUri = self.url.parse().map_err(|_| {
            let problem =
                "the broker's URL is not of the form amqp[s]://user:password@host:port/vhost";
            StoreError::new(StoreErrorKind::Misconfigured, problem)
        })?;
        uri.query.heartbeat.get_or_insert(HEARTBEAT);
        Ok(uri)
    }
}

impl fmt::Debug for RabbitMqBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RabbitMqBuilder")
            .field("queue", &self.queue)
            .field("consuming", &self.consuming)
            .finish_non_exhaustive()
    }
}
