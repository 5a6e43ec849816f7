#include <spancl/bootstrap/detail/launcher.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <sys/prctl.h>

#include <future>
#include <sstream>

namespace {

using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;
using Catch::Matchers::StartsWith;
namespace detail = spancl::detail;

/// Reads an environment that holds just the given "NAME=value" words.
detail::launcher_environment launch_with(const std::string& words) {
  std::istringstream stream(words);
  std::vector<std::string> variables;
  for (std::string word; stream >> word;) variables.push_back(word);
  std::vector<char*> table(variables.size() + 1);
  for (std::size_t i = 0; i < variables.size(); ++i) table[i] = variables[i].data();
  const auto restore = [](char** saved) { environ = saved; };
  const std::unique_ptr<char*, decltype(restore)> saved(std::exchange(environ, table.data()));
  return detail::read_launcher_environment();
}

/// "rank/size local-rank store", or the error.
std::string summary(const std::string& words) {
  try {
    const detail::launcher_environment found = launch_with(words);
    std::string place = found.directory.empty() ? found.address.text() : found.directory;
    if (found.address.is_local()) place = "local";
    if (found.size == 1) place = "none";
    return detail::concat(found.rank, "/", found.size, " ", found.local_rank.value_or(-1), " ",
                          found.agent_at_address ? "agent " : "", place);
  } catch (const spancl::config_error& failure) {
    return failure.what();
  }
}

std::string master() { return " MASTER_ADDR=head MASTER_PORT=29500 "; }

std::string torchrun() {
  return " RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 TORCHELASTIC_RUN_ID=run" + master();
}

std::string open_mpi(int local_size) {
  return detail::concat(
      " OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1",
      " PMIX_NAMESPACE=77 OMPI_COMM_WORLD_LOCAL_SIZE=", local_size, " ");
}

std::string srun() {
  return " SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_NTASKS=16 SLURM_LOCALID=0 SLURM_JOB_ID=42"
         " SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=gpu[03-04] "
         "ENVIRONMENT=BATCH ";
}

}  // namespace

TEST_CASE("each launcher's variables give the rank, the size and the store") {
  CHECK(summary("") == "0/1 -1 none");
  CHECK(summary("RANK=0 WORLD_SIZE=1") == "0/1 -1 none");
  CHECK(summary(torchrun()) == "5/8 1 head:29500");
  CHECK(summary("TORCHELASTIC_USE_AGENT_STORE=True" + torchrun()) == "5/8 1 agent head:29500");
  CHECK(summary("TORCHELASTIC_USE_AGENT_STORE=False" + torchrun()) == "5/8 1 head:29500");
  CHECK(summary("MASTER_ADDR=[::1]" + torchrun()) == "5/8 1 [::1]:29500");
  CHECK(summary(open_mpi(4)) == "3/4 1 local");
  CHECK(summary(open_mpi(2) + master()) == "3/4 1 head:29500");
  CHECK(summary("PMI_RANK=2 PMI_SIZE=4 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2" + master()) ==
        "2/4 0 head:29500");
  CHECK_THAT(summary(srun()), StartsWith("1/2 0 gpu03:"));
  CHECK(summary(srun() + "MASTER_PORT=1234") == "1/2 0 gpu03:1234");
  CHECK(summary("SLURM_STEP_NUM_NODES=1" + srun()) == "1/2 0 local");
  CHECK(summary("SLURM_PROCID=2 SLURM_NTASKS=3 SLURM_LOCALID=2" + master()) == "2/3 2 head:29500");
}

TEST_CASE("Flux, Cray PALS and other PMI launchers give their own local rank") {
  const std::string flux = " FLUX_TASK_RANK=2 FLUX_JOB_SIZE=4 FLUX_TASK_LOCAL_ID=0 FLUX_JOB_ID=f2 ";
  CHECK(summary("FLUX_JOB_NNODES=1" + flux) == "2/4 0 local");
  CHECK(summary("FLUX_JOB_NNODES=2" + flux + master() + srun()) == "2/4 0 head:29500");

  const std::string pals = " PALS_RANKID=3 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=2 PALS_APID=a ";
  CHECK(summary("PMI_RANK=3 PMI_SIZE=4" + pals + master()) == "3/4 1 head:29500");
  CHECK(summary("PMIX_RANK=3 WORLD_SIZE=4" + pals + master()) == "3/4 1 head:29500");
  CHECK(summary("WORLD_SIZE=4 PALS_LOCAL_SIZE=4" + pals) == "3/4 1 local");

  CHECK(summary("PMI_RANK=3 PMI_SIZE=4 PMI_LOCAL_RANK=1" + master()) == "3/4 1 head:29500");
  CHECK(summary("PMI_RANK=3 PMI_SIZE=4 LOCAL_RANK=2" + master()) == "3/4 2 head:29500");
  // srun's plugin for Cray's MPI imitates PALS.
  CHECK_THAT(summary("PALS_RANKID=1 PMI_RANK=1 PMI_SIZE=2" + srun()), StartsWith("1/2 0 gpu03:"));
}

TEST_CASE("no launcher's processes each take themselves for a whole job") {
  // Rank 0, alone and inside the one task of a Slurm step, which is the hardest to tell.
  const std::string step = GENERATE("", " SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_ID=0");
  const std::string pals = "PALS_RANKID=0 PALS_LOCAL_RANKID=0 PALS_LOCAL_SIZE=1" + step;
  for (const char* more : {"", " PMIX_RANK=0"}) {
    CHECK(summary(pals + more) ==
          "PALS_RANKID is set but WORLD_SIZE is not; set it to the number of ranks");
  }
  const std::string port_mode = "PMI_PORT=head:1 PMI_ID=0 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2";
  CHECK_THAT(summary(port_mode + step), ContainsSubstring("Hydra in its port mode (PMI_ID is 0)"));
  CHECK_THAT(summary("MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2" + step),
             ContainsSubstring("MVAPICH") && ContainsSubstring("set RANK, WORLD_SIZE"));
  CHECK_THAT(summary("PMI_RANK=0 PMI_SIZE=2" + step), StartsWith("PMI_SIZE is 2 but MASTER_ADDR"));
  CHECK_THAT(summary("JSM_NAMESPACE_RANK=0 JSM_NAMESPACE_SIZE=2"), ContainsSubstring("jsrun"));

  CHECK(summary("RANK=3 WORLD_SIZE=4" + master() + port_mode + step) == "3/4 1 head:29500");
  CHECK(summary("MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=1" + step) == "0/1 -1 none");
}

TEST_CASE("a process that has peers but no rank does not run alone unless it is told to") {
  for (const std::string sign :
       {R"(SM_HOSTS=["algo-1","algo-2"] SM_CURRENT_HOST=algo-1)", "AWS_BATCH_JOB_NUM_NODES=2",
        "LWS_GROUP_SIZE=4", "PET_NNODES=1:4", "NNODES=2", "LOCAL_WORLD_SIZE=8"}) {
    CHECK_THAT(summary(sign + master()), StartsWith(sign.substr(0, sign.find('='))) &&
                                             ContainsSubstring("set RANK, WORLD_SIZE"));
    CHECK(summary(sign + " RANK=1 WORLD_SIZE=2" + master()) == "1/2 -1 head:29500");
    CHECK(summary(sign + " RANK=0 WORLD_SIZE=1") == "0/1 -1 none");
  }
  CHECK(summary(R"(SM_HOSTS=["algo-1"] PET_NNODES=1:1 NNODES=1)" + master()) == "0/1 -1 none");
}

TEST_CASE("a program typed into the shell of srun --pty does not wait for the step's other tasks") {
  const std::string task_0 = " SLURM_PTY_PORT=1 SLURM_PROCID=0" + srun();
  CHECK_THAT(summary("SLURM_TASK_PID=-1" + task_0),
             ContainsSubstring("srun --pty") && EndsWith("RANK=0 and WORLD_SIZE=1 to run alone"));
  CHECK(summary("RANK=0 WORLD_SIZE=1" + task_0) == "0/1 0 none");
  CHECK(summary("SLURM_STEP_NUM_TASKS=1" + task_0) == "0/1 0 none");
  // An srun that is typed there passes the variable on to real tasks, which may be scripts.
  for (const pid_t task : {::getpid(), ::getpgrp()}) {
    CHECK_THAT(summary(detail::concat("SLURM_TASK_PID=", task, task_0)), StartsWith("0/2 0 gpu03"));
  }
}

TEST_CASE("rank 0 of a Slurm step need not be on the first node of its list") {
  CHECK_THAT(summary("SLURM_JOB_NODELIST_HET_GROUP_0=gpu04" + srun()), StartsWith("1/2 0 gpu04:"));
  CHECK_THAT(summary("SLURM_JOB_NODELIST_HET_GROUP_0=cpu1" + srun()), StartsWith("1/2 0 gpu03:"));
  for (const char* task :
       {"SLURMD_NODENAME=gpu04 SLURM_PROCID=0", "SLURMD_NODENAME=gpu03 SLURM_GTIDS=1"}) {
    CHECK_THAT(summary(task + srun()), ContainsSubstring("MASTER_ADDR is not set; set it"));
  }
  CHECK_THAT(summary("SLURMD_NODENAME=gpu03 SLURM_GTIDS=0,1" + srun()), StartsWith("1/2 0 gpu03:"));
}

TEST_CASE("the innermost launcher counts") {
  CHECK(summary(torchrun() + open_mpi(2) + srun()) == "5/8 1 head:29500");
  CHECK(summary(open_mpi(4) + srun()) == "3/4 1 local");
  CHECK_THAT(summary("PMI_RANK=1 PMI_SIZE=2" + srun()), StartsWith("1/2 0 gpu03:"));
  // Variables that a job script exported by hand.
  CHECK(summary("WORLD_SIZE=4" + open_mpi(4)) == "3/4 1 local");
  CHECK(summary("RANK=0 WORLD_SIZE=4" + open_mpi(4)) == "0/4 1 local");
  CHECK(summary("RANK=7 WORLD_SIZE=8 LOCAL_RANK=3" + master() + srun()) == "7/8 3 head:29500");
}

TEST_CASE("of Hydra and Flux, the one that serves PMI is the inner one") {
  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const std::string both = detail::concat(
      "PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2 FLUX_TASK_RANK=1 FLUX_JOB_SIZE=2 PMI_FD=", ends[0],
      master());
  std::array<char, 16> own_name{};
  ::prctl(PR_GET_NAME, own_name.data());
  ::prctl(PR_SET_NAME, "hydra_pmi_proxy");
  CHECK(summary(both + "MPI_LOCALRANKID=1 FLUX_TASK_LOCAL_ID=0") == "1/2 1 head:29500");
  ::prctl(PR_SET_NAME, "flux-shell");
  CHECK(summary(both + "MPI_LOCALRANKID=0 FLUX_TASK_LOCAL_ID=1") == "1/2 1 head:29500");
  ::prctl(PR_SET_NAME, own_name.data());
  for (const int end : ends) ::close(end);
}

TEST_CASE("a Slurm script or shell without srun is one rank") {
  CHECK(summary("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=1 ENVIRONMENT=BATCH") == "0/1 -1 none");
  CHECK(summary("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_STEP_ID=4294967290") == "0/1 -1 none");
}

TEST_CASE("the first host of a Slurm node list") {
  CHECK(detail::first_slurm_host("gpu1") == "gpu1");
  CHECK(detail::first_slurm_host("gpu-a,gpu-b") == "gpu-a");
  CHECK(detail::first_slurm_host("gpu[007,009-012],cpu1") == "gpu007");
  CHECK(detail::first_slurm_host("cpu1,gpu[1-2]") == "cpu1");
  CHECK(detail::first_slurm_host("rack[2-3]-n[05]-ib,x") == "rack2-n05-ib");
  CHECK(detail::first_slurm_host("gpu[1").empty());
  CHECK(detail::first_slurm_host("gpu[2-1]").empty());
  CHECK(detail::join(detail::slurm_hosts("a[1-2]b[09-10],c")) == "a1b09, a1b10, a2b09, a2b10, c");
}

TEST_CASE("SPANCL_STORE overrides the launcher's store") {
  const std::string agent = " TORCHELASTIC_USE_AGENT_STORE=True" + torchrun();
  CHECK(summary("SPANCL_STORE=other:7" + agent) == "5/8 1 other:7");
  CHECK(summary("SPANCL_STORE=[::1]:7" + agent) == "5/8 1 [::1]:7");
  CHECK(summary("SPANCL_STORE=/shared" + agent) == "5/8 1 /shared");
}

TEST_CASE("jobs and steps get their own names and addresses; restarts do not") {
  const auto address = [](const std::string& words) { return launch_with(words).address.text(); };
  const std::string unnamed = " TORCHELASTIC_RUN_ID=none TORCHELASTIC_USE_AGENT_STORE=True";
  CHECK(launch_with(unnamed + torchrun()).job_id !=
        launch_with("MASTER_PORT=1" + unnamed + torchrun()).job_id);
  CHECK(address(srun()) == address("SLURM_PROCID=0" + srun()));
  CHECK(address(srun()) != address("SLURM_STEP_ID=1" + srun()));
  CHECK(address(srun()) != address("SLURM_JOB_ID=43" + srun()));
  CHECK(address(open_mpi(4)) != address("PMIX_NAMESPACE=78" + open_mpi(4)));
  CHECK(address(open_mpi(4)) != address("SPANCL_JOB_ID=mine" + open_mpi(4)));
  CHECK(launch_with("TORCHELASTIC_RESTART_COUNT=1" + torchrun()).job_id ==
        launch_with(torchrun()).job_id);
}

TEST_CASE("missing or contradictory variables say what to set") {
  CHECK(summary("RANK=1") == "RANK is set but WORLD_SIZE is not; set both, or neither");
  CHECK(summary("WORLD_SIZE=2") == "WORLD_SIZE is set but RANK is not; set both, or neither");
  CHECK(summary("RANK=2 WORLD_SIZE=2") ==
        "RANK is 2 but WORLD_SIZE is 2; set RANK to a number from 0 to 1");
  CHECK(summary("RANK=1x WORLD_SIZE=2") == R"(RANK is "1x"; set it to a whole number from 0 up)");
  CHECK_THAT(summary("RANK=-1 WORLD_SIZE=2"), StartsWith(R"(RANK is "-1"; set)"));
  CHECK_THAT(summary("RANK=0 WORLD_SIZE=99999999999"), StartsWith("WORLD_SIZE is \"9"));
  CHECK_THAT(summary("LOCAL_RANK=4" + torchrun()),
             StartsWith("LOCAL_RANK is 4 but LOCAL_WORLD_SIZE is 4; set"));
  CHECK_THAT(summary("MASTER_PORT=70000" + torchrun()), EndsWith("from 1 to 65535"));
  CHECK_THAT(summary("RANK=0 WORLD_SIZE=2"), ContainsSubstring("MASTER_ADDR is not set; set it"));
  CHECK_THAT(summary("RANK=0 WORLD_SIZE=2 MASTER_ADDR=head"), StartsWith("MASTER_PORT is not set"));
  CHECK_THAT(summary(open_mpi(2)), ContainsSubstring("MASTER_ADDR is not set; set it"));
  CHECK_THAT(summary("RANK=0 WORLD_SIZE=1" + open_mpi(4)),
             StartsWith("WORLD_SIZE is 1 but OMPI_COMM_WORLD_SIZE is 4; make"));
  CHECK_THAT(summary("WORLD_SIZE=8" + srun()),
             StartsWith("WORLD_SIZE is 8 but SLURM_STEP_NUM_TASKS is 2; if") &&
                 ContainsSubstring("give each rank its RANK") && !ContainsSubstring("unset"));
  CHECK_THAT(summary("PMIX_RANK=1"), ContainsSubstring("set RANK, WORLD_SIZE"));
  CHECK_THAT(summary("SPANCL_STORE=relative/path" + torchrun()), ContainsSubstring("HOST:PORT"));
  CHECK_THAT(summary("RANK=0 WORLD_SIZE=2 SPANCL_STORE=/shared"),
             ContainsSubstring("set SPANCL_JOB_ID"));
}

TEST_CASE("a rank that reached the previous program's rank 0 goes on to its own") {
  detail::launcher_environment launch;
  launch.rank = 1;
  launch.size = 2;
  launch.job_id = detail::random_token();
  launch.address = detail::local_endpoint(launch.job_id);
  const detail::deadline limit(60s);

  auto server = std::make_unique<detail::store_server>(launch.address, launch.job_id,
                                                       detail::store_clients::ranks);
  const auto early = detail::open_launcher_store(launch, "world", limit).shared;
  auto value = std::async(std::launch::async, [&] { return early->get("key", 60s); });
  CHECK(server->await_clients({}, false).empty());
  server.reset();
  server = std::make_unique<detail::store_server>(launch.address, launch.job_id,
                                                  detail::store_clients::ranks);
  const auto late = detail::open_launcher_store(launch, "world", limit).shared;
  late->set("key", "new");
  CHECK(value.get() == "new");

  // One that has written must not carry on in a store that has lost its writes.
  early->set("mine", "");
  server.reset();
  CHECK_THROWS_WITH(early->get("mine", 60s), StartsWith("rank 0's store on this host is gone"));
}
