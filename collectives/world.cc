#include "tessera/collectives/world.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "absl/strings/str_split.h"
#include "tessera/collectives/mpi_support.h"
#include "tessera/collectives/watchdog.h"

namespace tessera {
namespace {

// Without a launcher, MPI would spend a third of a second on starting a daemon for one rank.
bool StartedByLauncher() {
  return std::ranges::any_of(
      std::initializer_list<const char*>{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"},
      [](const char* name) { return std::getenv(name) != nullptr; });
}

}  // namespace

void PrintError(const std::string& cause) {
  std::fflush(stdout);
  std::fputs(absl::StrCat("tessera: error: ", cause, "\n").c_str(), stderr);
}

void PrintWarning(const std::string& text) {
  std::fputs(absl::StrCat("tessera: warning: ", text, "\n").c_str(), stderr);
}

absl::StatusOr<std::shared_ptr<World>> World::Join() {
  std::shared_ptr<World> world = Alone();
  int initialized = 0;
  MPI_Initialized(&initialized);
  if (initialized != 0 || StartedByLauncher()) {
    world->owns_mpi_ = initialized == 0;
    TESSERA_RETURN_IF_ERROR(world->Connect());
  }
  // A step that srun starts without a PMI plugin has tasks that know nothing of each other.
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  const bool by_mpirun = std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr;
  if (world->size_ == 1 && !by_mpirun && tasks != nullptr && std::atoi(tasks) > 1) {
    return Refusal("srun started ", tasks,
                   " tasks, but each finds an MPI world of one; pass --mpi=pmix to srun (see "
                   "srun --mpi=list), or start the job with mpirun");
  }
  return world;
}

std::shared_ptr<World> World::Alone() { return std::shared_ptr<World>(new World); }

std::shared_ptr<World> World::Imagined(int rank, int size) {
  std::shared_ptr<World> world = Alone();
  world->rank_ = rank;
  world->size_ = size;
  return world;
}

absl::Status World::Connect() {
  int level = 0;
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized != 0) return Refusal("MPI has ended: a process can join the world only once");
  if (owns_mpi_) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  MPI_Query_thread(&level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  if (size_ == 1) return absl::OkStatus();
  if (level != MPI_THREAD_MULTIPLE) {
    return Refusal("MPI runs without MPI_THREAD_MULTIPLE, which Tessera needs");
  }
  channels_ = std::make_unique<MpiChannels>();
  for (MPI_Comm* channel : {&channels_->control, &channels_->data, &channels_->watchdog}) {
    MPI_Comm_dup(MPI_COMM_WORLD, channel);
    MPI_Comm_set_errhandler(*channel, MPI_ERRORS_RETURN);
  }
  watchdog_ = std::make_unique<Watchdog>(channels_->watchdog, rank_, size_, kDefaultTimeoutSeconds);
  return absl::OkStatus();
}

World::~World() {
  if (channels_ != nullptr) {
    if (std::uncaught_exceptions() > exceptions_at_start_) {
      Fail("an exception left the job; run the training inside World::Guard to see its cause");
    }
    Guard([this] { AllGather("the end of the program", ""); });
    watchdog_.reset();
    for (MPI_Comm* channel : {&channels_->control, &channels_->data, &channels_->watchdog}) {
      MPI_Comm_free(channel);
    }
  }
  if (owns_mpi_) MPI_Finalize();
}

void World::set_timeout(double seconds) {
  // A job of one rank waits for no other, but its GPU can hang.
  if (watchdog_ == nullptr && size_ == 1) {
    watchdog_ = std::make_unique<Watchdog>(MPI_COMM_NULL, rank_, size_, seconds);
  }
  if (watchdog_ != nullptr) watchdog_->set_timeout(seconds);
}

std::vector<std::string> World::AllGather(const std::string& what, const std::string& text) {
  return Collect(what, text, /*everywhere=*/true);
}

std::vector<std::string> World::Gather(const std::string& what, const std::string& text) {
  return Collect(what, text, /*everywhere=*/false);
}

std::string World::Broadcast(const std::string& what, const std::string& text) {
  return channels_ == nullptr ? text : AllGather(what, rank_ == 0 ? text : "").front();
}

void World::TakeLargest(const std::string& what, std::span<int64_t> values) {
  if (channels_ == nullptr) return;
  watchdog_->log().Enter({.name = "waiting for all ranks for " + what});
  std::vector<MPI_Request> requests;
  CheckMpi(MPI_Iallreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_INT64_T,
                          MPI_MAX, channels_->control, &requests.emplace_back()),
           "MPI_Iallreduce");
  AwaitRequests(requests);
  watchdog_->log().Leave();
}

std::vector<std::string> World::Collect(const std::string& what, const std::string& text,
                                        bool everywhere) {
  const bool receives = everywhere || rank_ == 0;
  if (channels_ == nullptr) return std::vector<std::string>(receives ? size_ : 0, text);
  watchdog_->log().Enter({.name = "waiting for all ranks for " + what});
  std::vector<MPI_Request> requests;
  const int length = static_cast<int>(text.size());
  std::vector<int> lengths(size_);
  CheckMpi(MPI_Iallgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, channels_->control,
                          &requests.emplace_back()),
           "MPI_Iallgather");
  AwaitRequests(requests);

  std::vector<int> offsets(size_);
  std::exclusive_scan(lengths.begin(), lengths.end(), offsets.begin(), 0);
  const int total = offsets.back() + lengths.back();
  std::string all(receives ? total : 0, '\0');
  if (total > 0) {
    MPI_Request* request = &requests.emplace_back();
    CheckMpi(everywhere ? MPI_Iallgatherv(text.data(), length, MPI_BYTE, all.data(), lengths.data(),
                                          offsets.data(), MPI_BYTE, channels_->control, request)
                        : MPI_Igatherv(text.data(), length, MPI_BYTE, all.data(), lengths.data(),
                                       offsets.data(), MPI_BYTE, 0, channels_->control, request),
             "gathering from all ranks");
    AwaitRequests(requests);
  }
  watchdog_->log().Leave();

  std::vector<std::string> texts(receives ? size_ : 0);
  for (size_t i = 0; i < texts.size(); ++i) texts[i] = all.substr(offsets[i], lengths[i]);
  return texts;
}

absl::Status World::Agree(const absl::Status& status) {
  // The code leads, so that a failure with an empty message is still not empty.
  const std::vector<std::string> all = AllGather(
      "agreeing on success",
      status.ok() ? "" : static_cast<char>(status.code()) + std::string(status.message()));
  const auto first = std::ranges::find_if(all, [](const auto& text) { return !text.empty(); });
  if (first == all.end()) return absl::OkStatus();
  const bool unanimous = std::ranges::count(all, *first) == size_;
  return {static_cast<absl::StatusCode>(first->front()),
          absl::StrCat(unanimous ? "" : absl::StrCat("rank ", first - all.begin(), ": "),
                       first->substr(1))};
}

absl::Status World::RequireSame(const std::string& what, const std::string& lines) {
  // Only rank 0's lines travel: those of all ranks would be too much on a large job.
  const std::string reference = Broadcast(what, lines);
  std::string difference;
  if (lines != reference) {
    const std::vector<std::string> ours = absl::StrSplit(lines, '\n');
    const std::vector<std::string> theirs = absl::StrSplit(reference, '\n');
    const auto [our, their] = std::ranges::mismatch(ours, theirs);
    difference =
        absl::StrCat("ranks 0 and ", rank_, " disagree on ", what,
                     "\n  rank 0: ", their == theirs.end() ? "(nothing more)" : *their, "\n  rank ",
                     rank_, ": ", our == ours.end() ? "(nothing more)" : *our);
  }
  for (const std::string& found : AllGather(what, difference)) {
    if (!found.empty()) return Refusal(found);
  }
  return absl::OkStatus();
}

void World::Fail(const std::string& cause) {
  if (channels_ != nullptr) watchdog_->Fail(cause);
  PrintError(cause);
  std::_Exit(kExitFailed);
}

CollectiveLog& internal::LogOf(World& world) { return world.watchdog_->log(); }

const MpiChannels& internal::ChannelsOf(const World& world) { return *world.channels_; }

int internal::NewMpiTag(World& world) {
  constexpr int kTagsThatMpiPromises = 32768;
  return world.next_tag_ = (world.next_tag_ + 1) % kTagsThatMpiPromises;
}

}  // namespace tessera
