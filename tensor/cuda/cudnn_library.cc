// The frontend takes long to compile, so this one file includes every kind of graph.
#include "tessera/tensor/cuda/cudnn_library.h"

#include <cudnn_frontend.h>

#include <unordered_map>

#include "tessera/tensor/cuda/cudnn_attention-inl.h"
#include "tessera/tensor/cuda/cudnn_convolution-inl.h"
#include "tessera/tensor/cuda/shared_library.h"
#include "tessera/tensor/error.h"

// The frontend finds cuDNN's functions through this.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace tessera::cuda {
namespace {

namespace fe = cudnn_frontend;

// The oldest version without a known attention bug.
constexpr size_t kOldestCudnn = 91002;

std::string CudnnVersionName(size_t version) {
  return absl::StrCat(version / 10000, ".", version / 100 % 100, ".", version % 100);
}

void LoadCudnn() {
  // cuDNN and its frontend open these by name, which finds them once they are loaded.
  const std::string major = std::to_string(CUDART_VERSION / 1000);
  for (const char* name : {"libcudart.so.", "libnvrtc.so.", "libcublasLt.so."}) {
    const SharedLibrary loaded(name + major, TESSERA_TOOLKIT_FOLDER);
  }
  fe::cudnn_dlhandle = SharedLibrary("libcudnn.so.9", TESSERA_CUDNN_FOLDER).handle();
  const size_t version = fe::detail::get_backend_version();
  TESSERA_CHECK(version >= kOldestCudnn, "cuDNN ", CudnnVersionName(version), " is older than ",
                CudnnVersionName(kOldestCudnn));
}

// The frontend throws where a library or a function is missing.
template <typename Body>
auto CatchingErrors(Body body) -> absl::StatusOr<decltype(body())> {
  try {
    return body();
  } catch (const std::exception& error) {
    return absl::UnavailableError(error.what());
  }
}

// cuDNN logs many lines for each engine that refuses a graph. The first reason is the cause.
std::string FirstReason(const std::string& message) {
  constexpr std::string_view kLabel = "Reason: ";
  const size_t label = message.find(kLabel);
  const size_t begin = label == std::string::npos ? 0 : label + kLabel.size();
  const size_t end = std::min(message.find('\n', begin), message.find(" at: ", begin));
  return message.substr(begin, end - begin);
}

void CheckFrontend(fe::error_t status, const char* prefix = "") {
  TESSERA_CHECK(status.is_good(), prefix, FirstReason(status.get_message()));
}

// What graphs are built for: a handle on a real GPU, or else a described one.
struct Target {
  std::shared_ptr<cudnnContext> handle;
  std::shared_ptr<fe::DeviceProperties> properties;
  int compute_capability = 0;
};

template <typename Pointers>
class CompiledGraph : public Cudnn::Plan<Pointers> {
 public:
  int64_t workspace_bytes() const override { return workspace_bytes_; }

 protected:
  explicit CompiledGraph(const Target& target) : handle_(target.handle.get()) {
    if (handle_ == nullptr) {
      graph_.set_device_properties(target.properties).set_sm_version(target.compute_capability);
    }
  }

  // Lists the engines for the graph that has been described, the most promising first.
  void FindEngines(const std::vector<fe::HeurMode_t>& heuristics) {
    CheckFrontend(graph_.validate());
    CheckFrontend(handle_ != nullptr ? graph_.build_operation_graph(handle_)
                                     : graph_.build_operation_graph());
    CheckFrontend(graph_.create_execution_plans(heuristics));
  }

  // Compiles the first that works and has not been deselected.
  void BuildEngine() {
    CheckFrontend(graph_.check_support());
    CheckFrontend(graph_.build_plans());
    CheckFrontend(graph_.get_workspace_size(workspace_bytes_));
  }

  void Execute(std::unordered_map<int64_t, void*> addresses, void* workspace) {
    CheckFrontend(graph_.execute(handle_, addresses, workspace),
                  "cuDNN failed to run a graph, which TESSERA_NO_CUDNN=1 would avoid: ");
  }

  fe::graph::Graph graph_;

 private:
  cudnnHandle_t handle_;
  int64_t workspace_bytes_ = 0;
};

class CompiledAttention : public CompiledGraph<AttentionPointers> {
 public:
  CompiledAttention(const AttentionGraph& attention, const Target& target)
      : CompiledGraph(target), backward_(attention.backward) {
    attention_graph::Describe(attention, graph_);
    FindEngines({fe::HeurMode_t::A});
    BuildEngine();
  }

  void Run(const AttentionPointers& at, void* workspace) override {
    Execute(attention_graph::AddressesOf(at, backward_), workspace);
  }

 private:
  bool backward_;
};

class CompiledConvolution : public CompiledGraph<kernels::ConvolutionPointers> {
 public:
  CompiledConvolution(const kernels::ConvolutionGraph& convolution, int64_t most_workspace_bytes,
                      const Target& target)
      : CompiledGraph(target) {
    convolution_graph::Describe(convolution, graph_);
    FindEngines({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
    graph_.deselect_numeric_notes(convolution_graph::UnwantedNotes(convolution))
        .deselect_workspace_greater_than(most_workspace_bytes);
    BuildEngine();
    // The frontend's filter reads an engine's estimate, not the compiled plan's size.
    TESSERA_CHECK(workspace_bytes() <= most_workspace_bytes, "no engine fits the workspace");
  }

  void Run(const kernels::ConvolutionPointers& at, void* workspace) override {
    Execute(convolution_graph::AddressesOf(at), workspace);
  }
};

class LoadedCudnn : public Cudnn {
 public:
  explicit LoadedCudnn(Target target) : target_(std::move(target)) {}

  std::string version() const override {
    return CudnnVersionName(fe::detail::get_backend_version());
  }

  absl::StatusOr<std::unique_ptr<AttentionPlan>> Compile(const AttentionGraph& graph) override {
    return CatchingErrors([&]() -> std::unique_ptr<AttentionPlan> {
      return std::make_unique<CompiledAttention>(graph, target_);
    });
  }

  absl::StatusOr<std::unique_ptr<ConvolutionPlan>> Compile(const kernels::ConvolutionGraph& graph,
                                                           int64_t most_workspace_bytes) override {
    return CatchingErrors([&]() -> std::unique_ptr<ConvolutionPlan> {
      return std::make_unique<CompiledConvolution>(graph, most_workspace_bytes, target_);
    });
  }

 private:
  Target target_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Cudnn>> Cudnn::Open(cudaStream_t stream) {
  return CatchingErrors([&]() -> std::unique_ptr<Cudnn> {
    LoadCudnn();
    const auto check = [](cudnnStatus_t status) {
      TESSERA_CHECK(status == CUDNN_STATUS_SUCCESS,
                    "cuDNN failed to start: ", fe::detail::get_error_string(status));
    };
    cudnnHandle_t handle = nullptr;
    check(fe::detail::create_handle(&handle));
    auto cudnn =
        std::make_unique<LoadedCudnn>(Target{.handle = {handle, fe::detail::destroy_handle}});
    check(fe::detail::set_stream(handle, stream));
    return cudnn;
  });
}

absl::StatusOr<std::unique_ptr<Cudnn>> Cudnn::OpenDescribed(const std::string& properties,
                                                            int compute_capability) {
  return CatchingErrors([&]() -> std::unique_ptr<Cudnn> {
    LoadCudnn();
    const auto described = std::make_shared<fe::DeviceProperties>();
    CheckFrontend(described->deserialize({properties.begin(), properties.end()}));
    return std::make_unique<LoadedCudnn>(
        Target{.properties = described, .compute_capability = compute_capability});
  });
}

}  // namespace tessera::cuda
