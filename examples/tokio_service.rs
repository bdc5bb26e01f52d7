//! A tokio service that offloads blocking work to a pool in a static: back-pressure, a live resize,
//! Prometheus metrics on loopback, and a shutdown with a time limit.
//!
//! Run it with `cargo run --example tokio_service --features metrics`.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{io, thread};

use ctlpool::{Builder, PoolHandle, Queue};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// More clients than the pool can hold tasks, so that some are always waiting for room.
const CLIENTS: usize = 32;
const GRACE: Duration = Duration::from_millis(300);

static POOL: LazyLock<PoolHandle> = LazyLock::new(|| {
    let builder = Builder::fixed(2).name("render").queue(Queue::bounded(8)).metrics(true);
    builder.build().expect("the settings are valid").detach()
});

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // The pool is built on first use, and the metrics recorder must be installed before that.
    let address = serve_metrics()?;

    let mut clients = JoinSet::new();
    for _ in 0..CLIENTS {
        clients.spawn(client());
    }
    watch_for_a_second().await;

    POOL.resize(8)?;
    watch_for_a_second().await;

    // Counters and gauges would otherwise be up to a second old.
    ctlpool::publish_metrics();
    let page = timeout(Duration::from_secs(5), scrape(address)).await??;
    println!("\nfrom http://{address}/metrics:");
    for name in ["threads", "queued_tasks", "tasks_completed_total", "task_wait_seconds_sum"] {
        let series = format!("ctlpool_{name}{{");
        let line = page.lines().find(|line| line.starts_with(&series));
        println!("  {}", line.ok_or("a metric is missing")?);
    }

    // A request that outlasts the grace period, so that the shutdown has to cut it short.
    let book = POOL.submit_async(|| render(10_000)).await?;
    shut_down().await;

    match book.await {
        Ok(pages) => println!("the long request stopped after {pages} pages"),
        Err(error) => println!("the long request never ran: {error}"),
    }
    println!("served {} requests", clients.join_all().await.iter().sum::<usize>());
    Ok(())
}

/// Sends one request after another until the service shuts down. Returns how many were served.
async fn client() -> usize {
    let mut served = 0;
    loop {
        let pages = fastrand::u32(1..=3);
        // A full pool suspends this client, and blocks no thread of the runtime.
        let Ok(task) = POOL.submit_async(move || render(pages)).await else { return served };
        match task.await {
            Ok(rendered) if rendered == pages => served += 1,
            Ok(_) => eprintln!("a request was cut short"),
            Err(error) => eprintln!("a request failed: {error}"),
        }
    }
}

/// Stands in for a blocking library. Returns how many pages it finished.
fn render(pages: u32) -> u32 {
    for page in 0..pages {
        // A thread cannot be interrupted, so a long task has to poll `should_stop`.
        if ctlpool::should_stop() {
            return page;
        }
        thread::sleep(Duration::from_millis(5));
    }
    pages
}

async fn watch_for_a_second() {
    let before = POOL.stats().completed;
    sleep(Duration::from_secs(1)).await;
    let stats = POOL.stats();
    let rate = stats.completed - before;
    println!("{} threads: {rate} requests a second, {} queued", stats.threads, stats.queued);
}

/// A static is never dropped, so nothing else would wait for the pool's tasks.
async fn shut_down() {
    let start = Instant::now();
    POOL.shutdown();
    if timeout(GRACE, POOL.terminated()).await.is_err() {
        // Dropping the queued tasks resolves their handles. For running tasks, `should_stop` turns
        // true.
        let dropped = POOL.shutdown_now().len();
        println!("\nout of time: dropped {dropped} queued tasks, and told the rest to stop");
        if timeout(GRACE, POOL.terminated()).await.is_err() {
            eprintln!("gave up on {} running tasks", POOL.stats().active);
        }
    }
    println!("shut down in {:.0?}", start.elapsed());
}

fn serve_metrics() -> Result<SocketAddr, Box<dyn Error>> {
    // The exporter does not tell which port it got, so find a free one first.
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let exporter = PrometheusBuilder::new().with_http_listener(address);
    exporter.set_buckets(&[0.001, 0.01, 0.1, 1.0])?.install()?;
    Ok(address)
}

async fn scrape(address: SocketAddr) -> io::Result<String> {
    let mut stream = TcpStream::connect(address).await?;
    // With HTTP/1.0, the response ends when the connection does.
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await?;
    Ok(response)
}
