//! The broker that `scripts/with-rabbitmq` has started.

use std::env;
use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use lapin::message::BasicGetMessage;
use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use lapin::uri::AMQPUri;
use lapin::{BasicProperties, Channel, Connection};
use pollster::block_on;

use crate::support::eventually;

pub fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use scripts/with-rabbitmq"))
}

pub fn file(name: &str) -> PathBuf {
    PathBuf::from(variable("BROKER_DIR")).join(name)
}

/// A test's lock on the broker, shared or exclusive, and a queue name of its own.
pub struct Broker {
    pub url: String,
    pub queue: String,
    is_exclusive: bool,
    _lock: File,
}

impl Broker {
    pub fn shared() -> Self {
        Self::locked(false)
    }

    /// Takes the broker exclusively, for a test that disturbs it. If the test panics, the broker is
    /// restarted.
    pub fn exclusive() -> Self {
        Self::locked(true)
    }

    fn locked(is_exclusive: bool) -> Self {
        let lock = File::create(file("lock")).unwrap();
        if is_exclusive { lock.lock() } else { lock.lock_shared() }.unwrap();
        let queue = format!("jobs-{:x}", fastrand::u64(..));
        Self { url: variable("AMQP_URL"), queue, is_exclusive, _lock: lock }
    }

    #[track_caller]
    pub fn control(&self, arguments: &[&str]) {
        assert!(Command::new(file("control")).args(arguments).status().unwrap().success());
    }

    /// Makes the broker stop reading from publishers, or resume.
    pub fn set_memory_alarm(&self, is_raised: bool) {
        self.control(&["set_vm_memory_high_watermark", if is_raised { "0.00001" } else { "0.4" }]);
    }

    /// Publishes with properties that lapin could not write. `properties` is their raw bytes: the
    /// flags, and then the values.
    pub fn publish_raw(&self, body: &[u8], properties: &[u8]) {
        let authority = self.url.parse::<AMQPUri>().unwrap().authority;
        let socket = TcpStream::connect((authority.host, authority.port)).unwrap();
        let send = |kind: u8, channel: u8, parts: &[&[u8]]| {
            let (payload, start) = (parts.concat(), [kind, 0, channel]);
            let size = (payload.len() as u32).to_be_bytes();
            (&socket).write_all(&[&start[..], &size, &payload, b"\xce"].concat()).unwrap();
        };
        let receive = || {
            let mut start = [0; 7];
            (&socket).read_exact(&mut start).unwrap();
            let mut rest = vec![0; u32::from_be_bytes(*start.last_chunk().unwrap()) as usize + 1];
            (&socket).read_exact(&mut rest).unwrap();
            rest
        };
        let call = |channel, method: &[u8]| {
            send(1, channel, &[method]);
            receive()
        };
        (&socket).write_all(b"AMQP\0\0\x09\x01").unwrap();
        receive();
        // connection.start-ok, tune-ok and open; channel.open; confirm.select.
        call(0, b"\0\x0a\0\x0b\0\0\0\0\x05PLAIN\0\0\0\x0c\0guest\0guest\x05en_US");
        send(1, 0, &[b"\0\x0a\0\x1f\0\x01\0\x02\0\0\0\0"]);
        call(0, b"\0\x0a\0\x28\x01/\0\0");
        call(1, b"\0\x14\0\x0a\0");
        call(1, b"\0\x55\0\x0a\0");
        // basic.publish, which is answered by basic.ack.
        send(
            1,
            1,
            &[b"\0\x3c\0\x28\0\0\0", &[self.queue.len() as u8], self.queue.as_bytes(), b"\0"],
        );
        send(2, 1, &[b"\0\x3c\0\0", &(body.len() as u64).to_be_bytes(), properties]);
        send(3, 1, &[body]);
        assert!(receive().starts_with(b"\0\x3c\0\x50"));
    }

    pub fn client(&self) -> Client {
        let runtime = async_rs::Runtime::tokio().unwrap();
        let connecting =
            Connection::connect_with_runtime(&self.url, Default::default(), runtime.clone());
        let connection = block_on(connecting).unwrap();
        let channel = block_on(connection.create_channel()).unwrap();
        block_on(channel.confirm_select(Default::default())).unwrap();
        Client { channel, connection, _runtime: runtime }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if self.is_exclusive && std::thread::panicking() {
            self.control(&["kill"]);
            self.control(&["start"]);
        }
    }
}

/// A plain AMQP client, which stands in for a service in another language.
pub struct Client {
    pub channel: Channel,
    connection: Connection,
    _runtime: async_rs::TokioRuntime,
}

impl Client {
    pub fn publish(&self, queue: &str, body: &[u8], properties: BasicProperties) {
        let sent = self.channel.basic_publish(
            "".into(),
            queue.into(),
            Default::default(),
            body,
            properties,
        );
        assert!(block_on(block_on(sent).unwrap()).unwrap().is_ack());
    }

    pub fn fetch(&self, queue: &str) -> BasicGetMessage {
        let mut message = None;
        eventually("a message arrives", || {
            message =
                block_on(self.channel.basic_get(queue.into(), BasicGetOptions::default())).unwrap();
            message.is_some()
        });
        message.unwrap()
    }

    /// The messages that no consumer holds.
    pub fn ready(&self, queue: &str) -> u32 {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        block_on(self.channel.queue_declare(queue.into(), passive, Default::default()))
            .unwrap()
            .message_count()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        _ = block_on(self.connection.close(200, "done".into()));
    }
}
