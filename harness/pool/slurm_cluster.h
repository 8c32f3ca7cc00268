#pragma once
// The nodes of a Slurm cluster, and the `srun` command that places a worker on one of them.

#include "harness/pool/labels.h"

namespace kg {

class SlurmCluster {
 public:
  struct Node {
    std::string name;
    std::vector<std::string> features;  ///< In Slurm's spelling.
    Labels labels;
    bool has_gpus = false;
  };

  explicit SlurmCluster(std::vector<Node> nodes) : nodes_(std::move(nodes)) {}

  /// Lists the usable nodes of the partition that `srun` would use. Throws UsageError if `sinfo` fails.
  [[nodiscard]] static SlurmCluster query_nodes();

  /// Succeeds if some node has `required_labels`.
  [[nodiscard]] std::expected<void, std::string> check_labels(const Labels& required_labels) const;

  /// Empty if there is no such node.
  [[nodiscard]] Labels get_node_labels(const std::string& node) const;

  /// The prefix of a worker's command line. It excludes `excluded_nodes`, unless no other node has `required_labels`.
  [[nodiscard]] std::vector<std::string> make_srun_argv(const Labels& required_labels, std::string_view device,
                                                        const std::set<std::string>& excluded_nodes) const;

 private:
  std::vector<Node> nodes_;
};

}  // namespace kg
