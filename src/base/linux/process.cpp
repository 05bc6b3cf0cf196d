#include "base/process.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <vector>

#include "base/error.h"

namespace castiron {

ChildResult run_in_child(const std::function<int()>& work) {
  std::array<int, 2> ends{};
  std::fflush(nullptr);
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) fail_invalid("cannot start a process: {}", std::strerror(errno));
  if (child == 0) {
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(ends[1], stream);
    for (const int end : ends) close(end);
    // An exception must end the child here, not unwind into the parent's code.
    const int status = [&]() noexcept { return work(); }();
    std::fflush(nullptr);
    _exit(status);
  }
  close(ends[1]);
  ChildResult result;
  std::array<char, 4096> piece{};
  for (ssize_t count = 0; (count = read(ends[0], piece.data(), piece.size())) > 0;)
    result.output.append(piece.data(), count);
  close(ends[0]);
  waitpid(child, &result.status, 0);
  result.status = WIFSIGNALED(result.status) ? 128 + WTERMSIG(result.status) : WEXITSTATUS(result.status);
  return result;
}

ChildResult run_command(std::span<const std::string> words) {
  constexpr int kNotStarted = 127;
  std::vector<char*> arguments;
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  ChildResult result = run_in_child([&] {
    execvp(arguments[0], arguments.data());
    std::fputs(std::strerror(errno), stderr);
    return kNotStarted;
  });
  if (result.status == kNotStarted)
    fail_invalid("cannot run '{}': {}; check the command", words[0], result.output);
  return result;
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "castiron-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    fail_invalid("cannot make the folder '{}': {}; set TMPDIR", name, std::strerror(errno));
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace castiron
