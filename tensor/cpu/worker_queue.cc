#include "tessera/tensor/cpu/worker_queue.h"

#include <omp.h>
#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace tessera::cpu {
namespace {

// Counts a worker's finished tasks. Waiters register the task that they wait for, so that the
// worker wakes them once rather than after every task: they often share its core.
class Progress {
 public:
  bool Reached(int64_t position) const { return finished_.load() >= position; }

  void Await(int64_t position) {
    if (Reached(position)) return;
    std::unique_lock lock(mutex_);
    while (true) {
      if (position < wake_at_.load()) wake_at_.store(position);
      if (Reached(position)) return;
      advanced_.wait(lock);
    }
  }

  void Advance() {
    if (finished_.fetch_add(1) + 1 < wake_at_.load()) return;
    {
      const std::lock_guard lock(mutex_);
      wake_at_.store(kNever);
    }
    advanced_.notify_all();
  }

  // Only the worker calls this, at most once.
  void Fail(std::exception_ptr error) {
    error_ = std::move(error);
    failed_at_.store(finished_.load() + 1);
  }
  bool failed() const { return failed_at_.load() != kNever; }
  void ThrowIfFailedBy(int64_t position) const {
    if (failed_at_.load() <= position) std::rethrow_exception(error_);
  }

 private:
  static constexpr int64_t kNever = INT64_MAX;

  std::atomic<int64_t> finished_ = 0;
  std::atomic<int64_t> wake_at_ = kNever;
  std::atomic<int64_t> failed_at_ = kNever;
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable advanced_;
};

class WorkerMarker : public Marker {
 public:
  WorkerMarker(std::shared_ptr<Progress> progress, int64_t position)
      : progress_(std::move(progress)), position_(position) {}

  bool Done() const override { return progress_->Reached(position_); }
  void Synchronize() const override {
    progress_->Await(position_);
    progress_->ThrowIfFailedBy(position_);
  }

 private:
  std::shared_ptr<Progress> progress_;
  int64_t position_;
};

class WorkerQueue : public Queue {
 public:
  WorkerQueue(const std::string& name, int threads)
      : worker_([this, name, threads] { Work(name, threads); }) {}

  ~WorkerQueue() override {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    has_work_.notify_one();
    worker_.join();
  }

  void Submit(const char* /*name*/, KernelTask task) override {
    // Like a GPU's launch queue this one is finite, so a host that runs ahead cannot fill memory.
    constexpr int64_t kCapacity = 1 << 14;
    if (!progress_->Reached(submitted_ - kCapacity)) progress_->Await(submitted_ - kCapacity / 2);
    {
      const std::lock_guard lock(mutex_);
      pending_.push_back(std::move(task));
    }
    ++submitted_;
    has_work_.notify_one();
  }

  std::shared_ptr<const Marker> Record() override {
    return std::make_shared<WorkerMarker>(progress_, submitted_);
  }

  void Wait(std::shared_ptr<const Marker> marker) override {
    Submit("Wait", [marker = std::move(marker)](const KernelContext&) { marker->Synchronize(); });
  }

  Stamp TakeStamp() override {
    const auto time = std::make_shared<double>();
    Submit("Stamp", [time](const KernelContext&) { *time = Now(); });
    return [time, marker = Record()] {
      marker->Synchronize();
      return *time;
    };
  }

 private:
  void Work(const std::string& name, int threads) {
    pthread_setname_np(pthread_self(), name.substr(0, 15).c_str());
    omp_set_num_threads(threads);  // For oneDNN, which has no argument for it.
    const KernelContext context{.threads = threads};
    for (std::vector<KernelTask> batch; Take(batch); batch.clear()) {
      for (KernelTask& task : batch) {
        try {
          if (!progress_->failed()) task(context);
        } catch (...) {
          progress_->Fail(std::current_exception());
        }
        task = nullptr;
        progress_->Advance();
      }
    }
  }

  bool Take(std::vector<KernelTask>& batch) {
    std::unique_lock lock(mutex_);
    has_work_.wait(lock, [this] { return closing_ || !pending_.empty(); });
    batch.swap(pending_);
    return !batch.empty();
  }

  std::shared_ptr<Progress> progress_ = std::make_shared<Progress>();
  int64_t submitted_ = 0;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::vector<KernelTask> pending_;
  bool closing_ = false;
  std::thread worker_;
};

}  // namespace

std::unique_ptr<Queue> NewWorkerQueue(const std::string& name, int threads) {
  return std::make_unique<WorkerQueue>(name, threads);
}

}  // namespace tessera::cpu
