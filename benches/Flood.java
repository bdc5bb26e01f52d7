import java.util.ArrayList;
import java.util.Scanner;
import java.util.concurrent.*;
import java.util.concurrent.atomic.*;

/** The JDK's side of the floods. Reads "POOL PRODUCERS WORKERS TASKS", and prints the nanoseconds. */
public class Flood {
    /** Each worker counts on a cache line of its own, as in the Rust contestants. */
    static final int STRIDE = 16;

    interface Counting {
        int slot();
    }

    static final class Worker extends Thread implements Counting {
        final int slot;

        Worker(Runnable work, int slot) {
            super(work);
            this.slot = slot;
        }

        public int slot() {
            return slot;
        }
    }

    static final class ForkWorker extends ForkJoinWorkerThread implements Counting {
        final int slot;

        ForkWorker(ForkJoinPool pool, int slot) {
            super(pool);
            this.slot = slot;
        }

        public int slot() {
            return slot;
        }
    }

    static ExecutorService build(String kind, int workers) {
        var next = new AtomicInteger();
        if (kind.equals("ForkJoinPool")) {
            return new ForkJoinPool(
                    workers, pool -> new ForkWorker(pool, STRIDE * next.incrementAndGet()), null, true);
        }
        RejectedExecutionHandler waitForRoom = (task, pool) -> {
            try {
                pool.getQueue().put(task);
            } catch (InterruptedException interrupt) {
                throw new RejectedExecutionException(interrupt);
            }
        };
        return new ThreadPoolExecutor(workers, workers, 0, TimeUnit.SECONDS, new ArrayBlockingQueue<>(8192),
                work -> new Worker(work, STRIDE * next.incrementAndGet()), waitForRoom);
    }

    static long flood(Executor pool, int producers, int workers, int tasks) throws InterruptedException {
        var counts = new AtomicLongArray(STRIDE * (workers + 2));
        Runnable produce = () -> {
            for (int sent = 0; sent < tasks / producers; sent++) {
                long id = sent;
                pool.execute(() -> {
                    int slot = ((Counting) Thread.currentThread()).slot();
                    counts.setPlain(slot + 1, id);
                    counts.setRelease(slot, counts.getPlain(slot) + 1);
                });
            }
        };
        long start = System.nanoTime();
        var others = new ArrayList<Thread>();
        for (int other = 1; other < producers; other++) {
            others.add(new Thread(produce));
            others.get(other - 1).start();
        }
        produce.run();
        for (var other : others) other.join();
        for (long finished = 0; finished < tasks / producers * producers; Thread.yield()) {
            finished = 0;
            for (int worker = 1; worker <= workers; worker++) finished += counts.get(STRIDE * worker);
        }
        return System.nanoTime() - start;
    }

    static long time(String kind, int producers, int workers, int tasks) throws InterruptedException {
        var pool = build(kind, workers);
        flood(pool, producers, workers, tasks / 4);
        long nanos = flood(pool, producers, workers, tasks);
        pool.shutdown();
        pool.awaitTermination(1, TimeUnit.MINUTES);
        return nanos;
    }

    public static void main(String[] arguments) throws InterruptedException {
        for (int round = 0; round < 12; round++) {
            time("ThreadPoolExecutor", 1 + round % 3, 1 + round % 4, 500_000);
            time("ForkJoinPool", 1 + round % 3, 1 + round % 4, 500_000);
        }
        for (var input = new Scanner(System.in); input.hasNext(); ) {
            System.out.println(time(input.next(), input.nextInt(), input.nextInt(), input.nextInt()));
        }
    }
}
