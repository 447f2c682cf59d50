package installers

// tool is an installer, and the release of it that stint fetches.
type tool struct {
	name string
	// oldest is the lowest major and minor version of a node's own copy that stint uses.
	oldest []int
	// homeDir is where the tool's install script puts it, below the home folder.
	homeDir string
	// website says how to install it.
	website string
	// version is the pinned release, and packages holds what makes up that release on each platform.
	version  string
	packages map[string][]pinnedPackage
}

// pinnedPackage is one file in a registry.
type pinnedPackage struct {
	// path is the file's place on the registry's own server.
	path   string
	size   int64
	sha256 string
	// files maps the members that are needed to their places in the tool's folder.
	files map[string]string
}

// uv is Astral's wheel on PyPI. The Linux ones are static, so they run in any image.
// To change the release, copy the paths, sizes and digests from https://pypi.org/simple/uv/.
func uv() tool {
	const version = "0.14.0"
	files := map[string]string{
		"uv-" + version + ".data/scripts/uv":  "bin/uv",
		"uv-" + version + ".data/scripts/uvx": "bin/uvx",
	}
	return tool{
		name:    "uv",
		oldest:  []int{0, 12},
		homeDir: ".local/bin",
		website: "https://docs.astral.sh/uv/",
		version: version,
		packages: map[string][]pinnedPackage{
			"linux-amd64": {{
				path:   "packages/68/ba/1a01887e40acfd13ac021213936e7d120ff6c3bc938b61a1a6bec2159a3a/uv-0.14.0-py3-none-musllinux_1_1_x86_64.whl",
				size:   19650917,
				sha256: "f8931a38a233d76dcd5ce36056d53d5e9cd3d68b0eecbd8a4efdf059abdd731c",
				files:  files,
			}},
			"linux-arm64": {{
				path:   "packages/c3/9c/539451da25a0501c0512317f41678d73a97601e29693ea0737a4b3967c24/uv-0.14.0-py3-none-manylinux2014_aarch64.manylinux_2_17_aarch64.musllinux_1_1_aarch64.whl",
				size:   18352234,
				sha256: "8e0f49f43a6b8dffa1101e53543e751f8ef2b89e2554b820dfd556bc4a4ae3c3",
				files:  files,
			}},
			"darwin-amd64": {{
				path:   "packages/cc/44/25800c67dc2bfc113b878c51d46efb9de2db785315106197530caa393fdf/uv-0.14.0-py3-none-macosx_10_12_x86_64.whl",
				size:   17877333,
				sha256: "278b26679b8213678e50c675d44fe374086ae4451c10503021fba1745af1317f",
				files:  files,
			}},
			"darwin-arm64": {{
				path:   "packages/4f/b6/53273f03693939d28b735d44d37dadd578187efefab8f91e1b3fdfb5dbfe/uv-0.14.0-py3-none-macosx_11_0_arm64.whl",
				size:   14868923,
				sha256: "facb765f1064d5831935155ff350e181a691aeb57671edac3df03e4fc19c43ee",
				files:  files,
			}},
		},
	}
}

// pixi is conda-forge's package, which pixi's makers maintain. The program looks
// for libgcc_s in ../lib, and a bare image has no other.
// To change the release, copy the paths, sizes and digests from `micromamba search --json`.
func pixi() tool {
	return tool{
		name:    "pixi",
		oldest:  []int{0, 69},
		homeDir: ".pixi/bin",
		website: "https://pixi.sh/",
		version: "0.69.0",
		packages: map[string][]pinnedPackage{
			"linux-amd64": {{
				path:   "conda-forge/linux-64/pixi-0.69.0-ha759004_0.conda",
				size:   31501447,
				sha256: "b6426645b55f1a20c1160635d6e2bf336889a0ccbb5db84481469c6947d9de08",
				files:  map[string]string{"bin/pixi": "bin/pixi"},
			}, {
				path:   "conda-forge/linux-64/libgcc-16.2.0-ha9f2e26_7.conda",
				size:   1058444,
				sha256: "e031634c3a928f9594eba868bc46ef5230d6571a364a0c63215b06c4563bfcea",
				files:  map[string]string{"lib/libgcc_s.so.1": "lib/libgcc_s.so.1"},
			}},
		},
	}
}
