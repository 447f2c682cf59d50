package stint

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/envvars"
)

// sessionVariables match the variables that describe a shell, a terminal, an editor or a desktop, and that stint sets itself.
// They differ between any two windows, and say nothing of the job.
var sessionVariables = []string{
	"_", "_CE_*", "__*", "PWD", "OLDPWD", "SHLVL", "SHELL", "SHELL_SESSION_*", "BASH_*", "ZSH*", "ZDOTDIR", "USER_ZDOTDIR", "STARSHIP_*", "ATUIN_*", "P9K_*", "_P9K_*",
	"PS[1-4]", "PROMPT*", "*_PROMPT", "CONDA_PROMPT_MODIFIER", "HISTFILE*", "HISTSIZE", "HISTCONTROL", "HISTTIMEFORMAT", "MAIL", "MOTD_SHOWN", "DIRENV_*", "SUDO_*",
	"EDITOR", "VISUAL", "PAGER", "LESS*", "LS_COLORS", "LSCOLORS", "CLICOLOR", "BROWSER", "GIT_ASKPASS", "GIT_EDITOR", "GIT_PAGER",
	"TERM", "TERM_*", "TERMCAP", "TERMINFO*", "TERMINAL*", "TERMINATOR_*", "COLORTERM", "COLORFGBG", "COLUMNS", "LINES", "TTY", "GPG_TTY", "LC_TERMINAL*",
	"SSH_*", "TMUX*", "STY", "WINDOW", "WINDOWID", "WINDOWPATH", "ZELLIJ*", "ITERM_*", "KITTY_*", "KONSOLE_*", "ALACRITTY_*", "WEZTERM_*", "GHOSTTY_*", "VTE_*", "WT_*",
	"VSCODE_*", "NVIM*", "VIM", "VIMRUNTIME", "INSIDE_EMACS", "WSL_INTEROP", "WSLENV", "XPC_*", "SECURITYSESSIONID",
	"XDG_SESSION_*", "XDG_SEAT*", "XDG_VTNR", "XDG_RUNTIME_DIR", "XDG_CURRENT_DESKTOP", "XDG_MENU_PREFIX", "DBUS_*", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY",
	"DESKTOP_*", "GNOME_*", "KDE_*", "SESSION_MANAGER", "INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID", "MANAGERPID", "STINT_*",
}

func describesSession(name string) bool {
	return slices.ContainsFunc(sessionVariables, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // the patterns are valid
		return matched
	})
}

// inheritedNames returns the names of the variables that a job gets from the submitter's environment.
func inheritedNames(req *driver.Request) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(envvars.Parse(req.Environ))), func(name string) bool {
		_, own := req.Spec.Env[name]
		_, secret := req.Secrets[name]
		// A shell cannot set any other name.
		unusual := strings.ContainsFunc(name, func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) })
		return own || secret || unusual || describesSession(name)
	})
}

// missingFrom returns the names that an environment lacks. A nil one stands for this process's.
func missingFrom(environ, names []string) []string {
	if environ == nil {
		environ = os.Environ()
	}
	env := envvars.Parse(environ)
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, set := env[name]
		return set
	})
}

func missingVariablesWarning(names []string) string {
	return "the earlier run had variables that this retry lacks: " + strings.Join(names, ", ") +
		"; if they matter, retry from a shell that has them, or submit with -e, which is kept"
}
