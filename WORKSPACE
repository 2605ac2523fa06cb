workspace(name = "rocm_xplane")

load("//bazel:repositories.bzl", "rocm_xplane_repositories")

rocm_xplane_repositories()
