package agents

import (
	"maps"
	"os"
	"path/filepath"
	"slices"

	"lab/internal/userfile"
)

// locate returns words with those that name a local file changed to the file's
// place in the jail. The files are those of install.path, or else those in dir,
// the profile's folder. Of dir only what is named enters the jail, with the
// modules that a script may import: the rest may be tasks' verifiers, or keys.
func (p *Profile) locate(dir string, words []string) []string {
	if dir == "" {
		return words
	}
	words = slices.Clone(words)
	for i, word := range words {
		switch {
		case !filepath.IsLocal(word):
		case p.Recipe.Path != "" && userfile.IsRegular(filepath.Join(p.Recipe.Path, word)):
			words[i] = filepath.Join(InstallDir, word)
		case p.Recipe.Path == filepath.Join(dir, word) && userfile.IsRegular(p.Recipe.Path):
			words[i] = filepath.Join(InstallDir, filepath.Base(word))
		case userfile.IsRegular(filepath.Join(dir, word)):
			words[i] = filepath.Join(BesideDir, word)
			if p.Beside == nil {
				p.Beside = map[string]string{}
			}
			for _, name := range withModules(dir, filepath.Clean(word)) {
				p.Beside[name] = filepath.Join(dir, name)
			}
		}
	}
	return words
}

// withModules lists name and, if it is a script, its neighbours in the same language.
func withModules(dir, name string) []string {
	names := []string{name}
	if ext := filepath.Ext(name); slices.Contains([]string{".py", ".js", ".mjs", ".cjs", ".ts"}, ext) {
		neighbours, _ := os.ReadDir(filepath.Join(dir, filepath.Dir(name))) // unlisted, it offers only the script
		for _, n := range neighbours {
			if other := filepath.Join(filepath.Dir(name), n.Name()); filepath.Ext(other) == ext && userfile.IsRegular(filepath.Join(dir, other)) {
				names = append(names, other)
			}
		}
	}
	return names
}

// Inputs lists, by absolute path, the host's files that selecting p has read, and those that its command names.
func (p *Profile) Inputs() []string {
	return slices.AppendSeq(slices.Clone(p.read), maps.Values(p.Beside))
}
