#include "harness/pool/slurm_cluster.h"

#include <kernelgate/detail/program.h>

#include "support/error.h"
#include "support/suggest.h"
#include "support/system.h"
#include "support/text.h"

#include <algorithm>
#include <format>

namespace kg {
namespace {

using StringList = std::vector<std::string>;

bool is_node_state_usable(const std::string& state) {
  // The suffix `*` marks a node that does not respond.
  const auto has_state = [&](const char* name) { return state.starts_with(name); };
  return !state.ends_with('*') &&
         std::ranges::none_of(std::array{"down", "drain", "fail", "inval", "future"}, has_state);
}

}  // namespace

SlurmCluster SlurmCluster::query_nodes() {
  // Empty for the default partition.
  const std::string partition =
      get_environment_variable("SLURM_JOB_PARTITION", get_environment_variable("SLURM_PARTITION"));
  StringList command{"sinfo", "--noheader", "--Node", "--format=%N|%f|%G|%T|%P"};
  if (!partition.empty()) command.push_back("--partition=" + partition);
  // Inside an allocation, srun can use only its nodes.
  if (const std::string allocated_nodes = get_environment_variable("SLURM_JOB_NODELIST"); !allocated_nodes.empty())
    command.push_back(std::format("--nodes={}", allocated_nodes));
  const detail::ProgramResult sinfo = detail::run_program(command);
  if (sinfo.exit_code != 0) throw UsageError("--slurm: Slurm does not answer:\n" + sinfo.output);

  std::vector<Node> nodes;
  for (const std::string& line : split_lines(sinfo.output)) {
    const StringList fields = split_text(line, '|');
    if (fields.size() != 5 || !is_node_state_usable(fields[3]) || (partition.empty() && !fields[4].ends_with('*')))
      continue;
    const StringList resources = split_text(fields[2], ',');
    Node& node = nodes.emplace_back(
        Node{.name = fields[0],
             .features = fields[1] == "(null)" ? StringList{} : split_text(fields[1], ','),
             .has_gpus = std::ranges::any_of(resources, [](const auto& name) { return name.starts_with("gpu:"); })});
    for (const std::string& feature : node.features) node.labels.insert(normalize_label(feature));
  }
  if (nodes.empty()) {
    throw UsageError(std::format("--slurm: no node is up in the {} partition; SLURM_PARTITION chooses another",
                                 partition.empty() ? "default" : partition));
  }
  return SlurmCluster(std::move(nodes));
}

std::expected<void, std::string> SlurmCluster::check_labels(const Labels& required_labels) const {
  std::vector<Labels> candidates;
  Labels all_labels;
  for (const Node& node : nodes_) {
    candidates.push_back(node.labels);
    all_labels.insert(node.labels.begin(), node.labels.end());
  }
  return check_label_match(candidates, required_labels, "node").transform_error([&](const std::string& error) {
    if (all_labels.empty()) return error + "; the nodes have no features";
    return error + "; their features: " + join_strings({all_labels.begin(), all_labels.end()});
  });
}

Labels SlurmCluster::get_node_labels(const std::string& node) const {
  const auto found = std::ranges::find(nodes_, node, &Node::name);
  return found == nodes_.end() ? Labels{} : found->labels;
}

StringList SlurmCluster::make_srun_argv(const Labels& required_labels, std::string_view device,
                                        const std::set<std::string>& excluded_nodes) const {
  std::vector<const Node*> eligible_nodes;
  for (const Node& node : nodes_) {
    if (find_missing_labels(node.labels, required_labels).empty()) eligible_nodes.push_back(&node);
  }
  // --exact: inside an allocation, a step would otherwise reserve its whole node.
  StringList argv{"srun", "--nodes=1", "--ntasks=1", "--exact", "--job-name=kernelgate", "--export=ALL", "--quiet"};
  if (device != "cpu" && std::ranges::any_of(eligible_nodes, &Node::has_gpus)) {
    argv.emplace_back("--gres=gpu:1");
    std::erase_if(eligible_nodes, [](const Node* node) { return !node->has_gpus; });
  }

  StringList terms;
  for (const std::string& label : required_labels) {
    std::set<std::string> features;
    for (const Node* node : eligible_nodes) {
      for (const std::string& feature : node->features) {
        if (implies_label(normalize_label(feature), label)) features.insert(feature);
      }
    }
    const std::string alternatives = join_strings({features.begin(), features.end()}, "|");
    terms.push_back(features.size() > 1 && required_labels.size() > 1 ? "(" + alternatives + ")" : alternatives);
  }
  if (!terms.empty()) argv.push_back("--constraint=" + join_strings(terms, "&"));

  StringList excluded;
  for (const Node* node : eligible_nodes) {
    if (excluded_nodes.contains(node->name)) excluded.push_back(node->name);
  }
  if (!excluded.empty() && excluded.size() < eligible_nodes.size())
    argv.push_back("--exclude=" + join_strings(excluded, ","));
  return argv;
}

}  // namespace kg
